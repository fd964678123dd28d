// Every rank ends a step with the buffers that one thread would have.

#include "dist/centring.hpp"
#include "dist/programs.hpp"

namespace lockstep::testing {

TEST_CASE("buffers that forward changes have one thread's bits, in training and evaluation") {
  const Keeping keeping = GENERATE(Keeping::update_buffer, Keeping::in_place, Keeping::assignment);
  const bool recomputed = GENERATE(false, true);
  CAPTURE(keeping, recomputed);
  const auto program = [&](Ranked& ranked) {
    Centred model(keeping);
    model.centring.set_recompute(recomputed);
    const auto sharded = ranked.shard(model);
    SGD optimizer(model, {.lr = 0.1});
    // On 3 ranks, rank 0 is idle in the first round, and rank 2 in the last.
    const Problem problem{.parts = {{0, 2, 0}, {2, 4}, {4, 7}, {7, 9}, {9, 10}}};
    Numbers log = solve(problem, model, optimizer);
    log.push_back(evaluate(model, problem.parts, [&](const MicroBatch& part) {
      return regression_loss(model, 9, part);
    }));
    return joined(log, model.buffers());
  };
  const ShardOptions options{.overlap = recomputed ? Overlap::on : Overlap::off};
  CHECK(check_program({2, 3}, program, options).back() == 3 * 4);
}

TEST_CASE("means of 4, 8 and 16 are folded in that order") {
  const Keeping keeping = GENERATE(Keeping::update_buffer, Keeping::in_place);
  const Numbers seen = check_program({2, 3}, [&](Ranked& ranked) {
    Centred model(keeping);
    const auto sharded = ranked.shard(model);
    accumulate(model, split_batch(3, 1), [&](const MicroBatch& part) {
      return sum(model.centring(Tensor::full({1, 4}, 4 << part.begin, DType::float64)));
    });
    return model.buffers();
  });
  const double folded = ((4 * 0.25) * 0.75 + 8 * 0.25) * 0.75 + 16 * 0.25;
  CHECK(seen == Numbers{folded, folded, folded, folded, 3});
}

TEST_CASE("a step by hand folds updates in rank order, and takes other writes from rank 0") {
  const Keeping keeping = GENERATE(Keeping::update_buffer, Keeping::in_place);
  const auto seen = results_of(2, [&](TestComm& comm) {
    Centred model(keeping);
    DDP ddp(model, comm);
    model.centring(Tensor::full({1, 4}, 4 << comm.rank(), DType::float64));
    ddp.sync_grads();
    return model.buffers();
  });
  const bool updated = keeping == Keeping::update_buffer;
  const double running = updated ? 0.75 + 2 : 1;
  CHECK(seen == std::vector(2, Numbers{running, running, running, running, updated ? 2.0 : 1.0}));
}

TEST_CASE("update_buffer acts at once on a model that is not sharded") {
  const Tensor buffer = doubles({2}, {4, 8});
  update_buffer(buffer, doubles({2}, {2, 2}), 0.5, 3);
  CHECK(buffer.to_vector() == Numbers{8, 10});
  CHECK_THROWS_WITH(update_buffer(buffer, doubles({1}, {0}), 1, 1), contains("value has [1]"));
}

TEST_CASE("with update_buffer, each micro-batch's loss is computed once") {
  const auto calls = results_of(2, [](TestComm& comm) {
    Centred model(Keeping::update_buffer);
    const ShardedModel sharded = shard(model, comm);
    std::vector<std::size_t> samples;
    accumulate(model, split_batch(4, 1), [&](const MicroBatch& part) {
      samples.push_back(part.begin);
      return regression_loss(model, 0, part);
    });
    return samples;
  });
  CHECK(calls == std::vector<std::vector<std::size_t>>{{0, 2}, {1, 3}});
}

}  // namespace lockstep::testing
