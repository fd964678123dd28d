// The plan of a mesh against what its ranks' ledgers and Comms count.

#include "lockstep/plan/layouts.hpp"

#include "dist/problem.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"
#include "lockstep/plan/plan.hpp"

namespace lockstep::testing::planned_layouts {

void check_plan(PlanOptions options, bool tied, std::size_t vocabulary = 11) {
  // Messages are small beside the weights, since how long one is held depends on timing.
  const GPT2Config config{.vocabulary = vocabulary,
                          .positions = 16,
                          .width = 64,
                          .layers = 4,
                          .heads = 2,
                          .tied_head = tied};
  const auto tensor = static_cast<std::size_t>(options.mesh.tensor);
  const auto loss = [](GPT2& model) {
    const Tensor ids = Tensor::zeros({1, 16}, DType::int32);
    return model.loss(ids, ids);
  };
  GPT2 unbuilt(config);
  unbuilt.split(planned_tensor_parallel(tensor, tensor));
  options.stages = stage_footprints(
      unbuilt, [&] { return loss(unbuilt); }, static_cast<std::size_t>(options.mesh.pipeline));
  const std::vector<RankPlan> planned = plan<AdamW>(unbuilt, options);

  const auto measured = results_of(options.world, [&](TestComm& comm) {
    Mesh mesh(comm, options.mesh);
    GPT2 model(config);
    model.split(tensor_parallel(mesh.tensor));
    ShardedOptimizer<AdamW> optimizer(options.stage, model, mesh, {}, options.sharding);
    std::size_t before = 0;
    for (int step = 0; step < 2; ++step) {
      comm.barrier();
      before = comm.bytes_sent();
      reset_peak_memory();
      accumulate(model, split_batch(options.micro_batches, 1),
                 [&](const MicroBatch&) { return loss(model); });
      optimizer.step();
    }
    return std::vector{comm.bytes_sent() - before, optimizer.memory_bytes().total(),
                       memory_usage().peak};
  });
  for (std::size_t rank = 0; rank < planned.size(); ++rank) {
    const std::size_t peak = planned[rank].at_peak.total();
    CAPTURE(options.world, options.stage, rank, peak, measured[rank][2]);
    CHECK(planned[rank].sent == measured[rank][0]);
    CHECK(planned[rank].held.total() == measured[rank][1]);
    CHECK(std::abs(static_cast<double>(peak) / static_cast<double>(measured[rank][2]) - 1) < 0.05);
  }
}

TEST_CASE("a layout's planned traffic is exact, and its peak is within 5%") {
  check_plan({.world = 2, .stage = 0, .micro_batches = 4, .mesh = {.pipeline = 2}}, true);
  check_plan({.world = 2,
              .stage = 0,
              .micro_batches = 4,
              .sharding = {.overlap = Overlap::on},
              .mesh = {.pipeline = 2}},
             false);
  check_plan({.world = 2, .stage = 2, .micro_batches = 3, .mesh = {.pipeline = 2}}, true, 2000);
  check_plan({.world = 6, .stage = 3, .micro_batches = 5, .mesh = {.pipeline = 3}}, true);
  check_plan({.world = 4, .stage = 1, .micro_batches = 3, .mesh = {.tensor = 2}}, false);
  check_plan({.world = 8, .stage = 2, .micro_batches = 4, .mesh = {.pipeline = 2, .tensor = 2}},
             true);
  check_plan({.world = 6, .stage = 3, .micro_batches = 7, .mesh = {.shard_size = 2}}, false);
  check_plan({.world = 4, .stage = 3, .micro_batches = 13, .mesh = {.pipeline = 2}}, true);
  check_plan({.world = 4, .stage = 2, .micro_batches = 1, .mesh = {.pipeline = 2}}, true);
}

TEST_CASE("a pipeline of the user's own layers is planned, with a loss of its own") {
  const auto build = [](Sequential& model) {
    for (int layer = 0; layer < 3; ++layer) {
      model.add<Linear>(128, 128);
    }
  };
  const auto loss = [](Sequential& model) {
    const Tensor output = model(Tensor::zeros({4, 128}));
    return mean(output * output);
  };
  Sequential unbuilt;
  build(unbuilt);
  const std::vector<RankPlan> planned =
      plan<SGD>(unbuilt, {.world = 3,
                          .stage = 2,
                          .micro_batches = 9,
                          .activations = footprint(unbuilt, [&] { return loss(unbuilt); }),
                          .mesh = {.pipeline = 3}});
  const auto measured = results_of(3, [&](TestComm& comm) {
    Mesh mesh(comm, {.pipeline = 3});
    Sequential model;
    build(model);
    ShardedOptimizer<SGD> optimizer(2, model, mesh);
    const std::size_t before = comm.bytes_sent();
    accumulate(model, split_batch(9, 1), [&](const MicroBatch&) { return loss(model); });
    optimizer.step();
    return std::vector{comm.bytes_sent() - before, optimizer.memory_bytes().total()};
  });
  for (std::size_t rank = 0; rank < planned.size(); ++rank) {
    CHECK(std::vector{planned[rank].sent, planned[rank].held.total()} == measured[rank]);
  }
}

TEST_CASE("an error in one stage ends the plan of a pipeline, and leaves the model whole") {
  GPT2 model({.vocabulary = 11, .positions = 4, .width = 8, .layers = 3, .heads = 2});
  const Tensor ids = Tensor::zeros({1, 4}, DType::int32);
  const double before = model.loss(ids, ids).item();
  int calls = 0;
  const Footprint seen = footprint(model, [&] {
    return ++calls == 6 ? throw std::runtime_error("the sixth call") : model.loss(ids, ids);
  });
  CHECK_THROWS_WITH(
      plan<SGD>(model,
                {.world = 3, .micro_batches = 4, .activations = seen, .mesh = {.pipeline = 3}}),
      contains("the sixth call"));
  CHECK(model.loss(ids, ids).item() == before);
}

TEST_CASE("stages must be as many as the mesh's, and under NoGrad they plan an evaluation") {
  Sequential model;
  model.add<Linear>(8, 8);
  model.add<Linear>(8, 8);
  const auto loss = [&] { return mean(model(Tensor::zeros({4, 8}))); };
  PlanOptions options{.world = 2, .mesh = {.pipeline = 2}};
  options.stages = stage_footprints(model, loss, 3);
  CHECK_THROWS_WITH(plan<SGD>(model, options), contains("`stages` has 3"));
  const auto sent_back = [&] {
    options.stages = stage_footprints(model, loss, 2);
    return plan<SGD>(model, options)[1].sent;
  };
  const std::size_t training = sent_back();
  const NoGrad no_grad;
  CHECK(sent_back() + sizeof(float) * 4 * 8 <= training);  // The input's gradient is not sent.
}

TEST_CASE("a plan leaves a weight as it was when the loss uses it on another stage") {
  Sequential model;
  const Parameter weight = model.add<Linear>(2, 2).weight;
  model.add<Linear>(2, 2);
  sum(weight).backward();
  const auto loss = [&] {
    return forward_loss(model, Tensor::zeros({1, 2}),
                        [&](const Tensor& y) { return sum(y) + sum(weight); });
  };
  plan<SGD>(model, {.world = 2,
                    .micro_batches = 3,
                    .activations = footprint(model, loss),
                    .mesh = {.pipeline = 2}});
  CHECK(weight.grad().to_vector() == std::vector<double>(4, 1));
}

TEST_CASE("the schedule is idle for (P - 1) / (M + P - 1) of a step") {
  CHECK(detail::pipeline_bubble(4, 9) == 0.25);
  for (const std::size_t count : {1U, 2U, 9U}) {
    const std::vector<detail::ScheduledPass> passes = detail::pipeline_schedule(4, count);
    CHECK(passes.size() == 8 * count);
    CHECK(passes.back().time.end == 3 * (count + 3));
    CHECK(detail::pipeline_schedule(4, count, true).back().time.end == 3 * (count + 3));
  }
}

TEST_CASE("a step's time counts the bubble, idle ranks and sending") {
  const detail::StepCosts costs{.world = 2,
                                .mesh = {.pipeline = 2},
                                .micro_batches = 8,
                                .compute_seconds = 8,
                                .slowest_stage = 0.5,
                                .send_seconds = 0.25};
  CHECK(costs.seconds() == 9.25);
  CHECK(detail::StepCosts{.world = 2, .micro_batches = 3, .compute_seconds = 3}.seconds() == 4);
  CHECK(detail::mesh_shapes(12, 4, 2).size() == 7);
}

}  // namespace lockstep::testing::planned_layouts
