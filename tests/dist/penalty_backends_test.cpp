// Weights that the loss function reads outside their layers.

#include "dist/programs.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"

namespace lockstep::testing::penalties {

using Read = std::function<Tensor(const Parameter&)>;

Tensor directly(const Parameter& parameter) {
  return parameter;
}

Tensor penalty_on(const std::vector<Parameter>& parameters, const Read& read) {
  Tensor total = Tensor::zeros({}, parameters.front().dtype());
  for (const Parameter& parameter : parameters) {
    total = total + sum(abs(read(parameter))) * 0.125;
  }
  return total;
}

/// Five micro-batches, so that some ranks are idle in the last round.
Numbers train(Module& model, Optimizer& optimizer, const Read& read, bool penalty_first) {
  Problem problem{.parts = split_batch(9, 2), .steps = 2};
  problem.loss = [&](Module& /*model*/, std::size_t step, const MicroBatch& part) {
    const Tensor early = penalty_first ? penalty_on(model.parameters(), read) : Tensor();
    const Tensor fit = regression_loss(model, step, part);
    return fit + (penalty_first ? early : penalty_on(model.parameters(), read));
  };
  return solve(problem, model, optimizer);
}

TEST_CASE("a penalty on weights trains as on one thread, directly or through weights()") {
  const bool penalty_first = GENERATE(false, true);
  const ShardOptions options{.bucket_bytes = 1, .overlap = GENERATE(Overlap::off, Overlap::on)};
  const auto program = [&](bool copies) {
    return [=](Ranked& ranked) {
      Perceptron model;
      const auto sharded = ranked.shard(model);
      SGD optimizer(model, {.lr = 0.1});
      const Read copy = [&](const Parameter& parameter) { return optimizer.weights(parameter); };
      return train(model, optimizer, copies ? copy : directly, penalty_first);
    };
  };
  CHECK(check_program({1, 3}, program(false), options) ==
        check_program({1, 3}, program(true), options));
}

TEST_CASE("a penalty through weights() moves the weight in a step that is written by hand") {
  const Numbers moved = check_program({2}, [](Ranked& ranked) {
    Weights model({1, -2, 3});
    const auto sharded = ranked.shard(model);
    SGD optimizer(model, {.lr = 0.5});
    sum(abs(optimizer.weights(model.w))).backward();
    optimizer.step();
    return all_weights(model);
  });
  CHECK(moved == Numbers{0.5, -1.5, 2.5});
}

TEST_CASE("a penalty leaves no weights gathered, and has the same bits at any stage in 16 bits") {
  const auto at_stage = [](int stage) {
    return results_of(2, [=](TestComm& comm) {
      manual_seed(0);
      GPT2 model(dropping_gpt);
      model.recompute_blocks(true);
      ShardedOptimizer<SGD> optimizer(stage, model, comm, {.lr = 0.1},
                                      {.precision = Precision::bf16});
      const std::size_t before = optimizer.memory_bytes().params;
      accumulate(model, split_batch(3, 1), [&](const MicroBatch& part) {
        const Tensor fit = language_loss(model, 0, part);
        return fit + penalty_on(model.parameters(), directly);
      });
      const auto growth = static_cast<double>(optimizer.memory_bytes().params - before);
      optimizer.step();
      return joined(all_weights(model), {growth});
    });
  };
  const auto expected = at_stage(1);
  CHECK(expected[0].back() == 0);
  CHECK(at_stage(3) == expected);
}

TEST_CASE("a copy from before an update is refused in a loss, unless it is detached") {
  Weights model({1, 2});
  SGD optimizer(model, {.lr = 0.5});
  const Tensor start = optimizer.weights(model.w);
  sum(model.w).backward();
  optimizer.step();
  optimizer.zero_grad();
  CHECK_THROWS_WITH(sum(model.w * start).backward(), contains("before its last update"));
  sum(model.w * start.detach()).backward();
  CHECK(model.w.grad().to_vector() == Numbers{1, 2});
}

/// A step of a penalty on one parameter of a `Perceptron`, in a pipeline if `comm` is set.
Numbers penalise(TestComm* comm, std::size_t index, const std::string& how,
                 bool in_criterion = true) {
  manual_seed(0);
  Perceptron model;
  const auto sharded = comm != nullptr
                           ? std::make_unique<ShardedModel>(model, Mesh(*comm, {.pipeline = 2}),
                                                            Sharding{.stage = 3})
                           : nullptr;
  SGD optimizer(model, {.lr = 0.1});
  const Parameter parameter = model.parameters()[index];
  const Tensor earlier = how == "earlier copy" ? optimizer.weights(parameter) : directly(parameter);
  const Read read = [&](const Parameter&) {
    return how == "copy" ? optimizer.weights(parameter) : earlier;
  };
  accumulate(model, split_batch(how == "earlier copy" ? 1 : 3, 1), [&](const MicroBatch& part) {
    const auto criterion = [&](const Tensor& output) {
      const Tensor fit = mse_loss(output, rows_of(1, part, 2));
      return fit + penalty_on({parameter}, read);
    };
    const Tensor inputs = rows_of(0, part, 3);
    return in_criterion ? forward_loss(model, inputs, criterion) : criterion(model(inputs));
  });
  optimizer.step();
  return all_weights(model);
}

TEST_CASE("in a pipeline, a penalty trains the last stage's weights and is refused for others") {
  const std::string how = GENERATE("direct", "copy", "earlier copy");
  CAPTURE(how);
  CHECK(results_of(4, [&](TestComm& comm) { return penalise(&comm, 2, how); }) ==
        std::vector(4, penalise(nullptr, 2, how)));
  check_all_failed(outcome_of(2, [&](TestComm& comm) { return penalise(&comm, 0, how); }),
                   {"0.weight is held by pipeline stage 0", "weight_decay"});
  check_all_failed(outcome_of(2, [&](TestComm& comm) { return penalise(&comm, 0, how, false); }),
                   {"0.weight is held by pipeline stage 0", "weight_decay"});
  if (how != "earlier copy") {
    check_all_failed(outcome_of(2, [&](TestComm& comm) { return penalise(&comm, 2, how, false); }),
                     {"2.weight is held by pipeline stage 1", "forward_loss"});
  }
}

TEST_CASE("a penalty through weights() reaches the slices of every tensor rank") {
  const auto on_ranks = [](int world, int tensor) {
    return results_of(world, [=](TestComm& comm) {
      manual_seed(0);
      Mesh mesh(comm, {.tensor = tensor});
      GPT2 model(dropping_gpt);
      model.split(tensor_parallel(mesh.tensor, 2));
      ShardedOptimizer<SGD> optimizer(3, model, mesh, {.lr = 0.1});
      const Read copy = [&](const Parameter& parameter) { return optimizer.weights(parameter); };
      accumulate(model, split_batch(3, 1), [&](const MicroBatch& part) {
        const Tensor fit = language_loss(model, 0, part);
        return fit + penalty_on(model.parameters(), tensor == 1 ? directly : copy);
      });
      optimizer.step();
      return all_weights(model);
    });
  };
  CHECK(on_ranks(4, 2) == std::vector(4, on_ranks(1, 1)[0]));
}

}  // namespace lockstep::testing::penalties
