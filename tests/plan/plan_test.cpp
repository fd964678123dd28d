// The plan against what a run's ledger and Comm count.

#include "lockstep/plan/plan.hpp"

#include <random>

#include "dist/problem.hpp"
#include "lockstep/models/footprint.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing {
namespace {

struct Trial {
  GPT2Config config;
  bool recompute = false;
  std::string frozen;  ///< Part of the names of the parameters to freeze.
  PlanOptions options;
};

constexpr std::size_t trial_samples = 2;

Trial draw_trial(std::mt19937& draw, const std::string& folder) {
  const auto coin = [&] { return draw() % 2 == 0; };
  Trial trial{{.vocabulary = coin() ? 50U : 1000U,
               .positions = 16,
               .width = 32,
               .layers = 3,
               .heads = 2,
               .tied_head = coin()},
              coin(),
              std::array{"mlp", "h.", "wte", "none", "none", "none"}.at(draw() % 6),
              {.world = static_cast<int>(1 + draw() % 4),
               .stage = static_cast<int>(draw() % 4),
               .micro_batches = 1 + draw() % 6}};
  ShardOptions& sharding = trial.options.sharding;
  sharding.precision = coin() ? Precision::full : Precision::bf16;
  sharding.half_grads = sharding.precision == Precision::bf16 && coin();
  sharding.offload = draw() % 4 == 0 ? folder : "";
  sharding.bucket_bytes = coin() ? 1000 : 80'000;
  sharding.overlap = static_cast<Overlap>(draw() % 3);
  if (const std::size_t drawn = draw(); drawn % 4 == 0) {
    sharding.islands = drawn / 4 % 5;
    sharding.no_sync = sharding.islands == 0;
    sharding.compress = !sharding.no_sync && !sharding.half_grads && drawn / 20 % 2 == 0;
  }
  return trial;
}

std::unique_ptr<GPT2> model_of(const Trial& trial) {
  auto model = std::make_unique<GPT2>(trial.config);
  model->recompute_blocks(trial.recompute);
  for (const Parameter& parameter : model->parameters()) {
    parameter.freeze(parameter.name().find(trial.frozen) != std::string::npos);
  }
  return model;
}

template <class Opt>
void check_trial(const Trial& trial) {
  PlanOptions options = trial.options;
  const auto unbuilt = model_of(trial);
  options.activations = footprint(
      trial.config, {.samples = trial_samples, .context = 16, .recompute = trial.recompute});
  const std::vector<RankPlan> from_figures = plan<Opt>(*unbuilt, options);
  options.activations = footprint(
      *unbuilt,
      [&] {
        return language_loss(*unbuilt, 0, {0, trial_samples});
      },
      static_cast<std::size_t>(options.world));
  const std::vector<RankPlan> planned = plan<Opt>(*unbuilt, options);
  std::vector<MemoryUsage> used(options.world);
  std::vector<std::size_t> sent(options.world);
  launch(options.world, [&](auto& comm) {
    const auto model = model_of(trial);
    ShardedOptimizer<Opt> optimizer(options.stage, *model, comm, {}, options.sharding);
    for (std::size_t step = 0; step < 2; ++step) {
      reset_peak_memory();
      const std::size_t before = comm.bytes_sent();
      accumulate(*model, split_batch(options.micro_batches * trial_samples, trial_samples),
                 [&](const MicroBatch& part) { return language_loss(*model, step, part); });
      optimizer.step();
      comm.barrier();  // The new weights may be on their way until then.
      sent[comm.rank()] = comm.bytes_sent() - before;
    }
    used[comm.rank()] = memory_usage();
  });
  for (int rank = 0; rank < options.world; ++rank) {
    const RankPlan& expected = planned[rank];
    CAPTURE(rank);
    CHECK(expected.sent == sent[rank]);
    CHECK(expected.held.params == used[rank].live.params);
    CHECK(expected.held.grads == used[rank].live.grads);
    CHECK(expected.held.optimizer == used[rank].live.optimizer);
    CHECK(expected.at_peak.total() == Approx(used[rank].peak).epsilon(0.01));
    CHECK(from_figures[rank].sent == sent[rank]);
    CHECK(from_figures[rank].at_peak.total() == Approx(used[rank].peak).epsilon(0.05));
  }
}

}  // namespace

TEST_CASE("the plan gives the bytes that each rank holds and sends, and its peak") {
  const TempFolder folder;
  std::mt19937 draw(1);
  for (int number = 0; number < 48; ++number) {
    const Trial trial = draw_trial(draw, folder.path());
    const PlanOptions& options = trial.options;
    CAPTURE(number, options.world, options.stage, options.micro_batches, trial.recompute,
            trial.frozen, trial.config.vocabulary, trial.config.tied_head);
    CAPTURE(options.sharding.precision, options.sharding.half_grads, options.sharding.bucket_bytes,
            options.sharding.overlap, options.sharding.no_sync.value,
            options.sharding.islands.value, options.sharding.compress);
    const detail::Override threads(detail::context().threads,
                                   static_cast<std::size_t>(1 + number % 2));
    constexpr std::array checks{check_trial<AdamW>, check_trial<AdamW8>, check_trial<Adafactor>};
    checks.at(number % 3)(trial);
  }
}

TEST_CASE("the ranks and rounds that a plan leaves out are like those that it runs") {
  Trial trial{{.vocabulary = 50, .positions = 16, .width = 32, .layers = 2, .heads = 2},
              false,
              "none",
              {.world = 5, .micro_batches = 23, .most_ranks = 4}};
  for (trial.options.stage = 0; trial.options.stage <= 3; ++trial.options.stage) {
    CAPTURE(trial.options.stage);
    check_trial<AdamW>(trial);
  }
}

TEST_CASE("the plan of DiLoCo gives its memory, and its mean traffic") {
  const int world = GENERATE(1, 2, 4);
  const int stage = GENERATE(0, 2, 3);
  const bool compress = GENERATE(false, true);
  CAPTURE(world, stage, compress);
  PlanOptions options{.world = world,
                      .stage = stage,
                      .micro_batches = 6,
                      .sharding = {.islands = 2, .compress = compress},
                      .diloco = {.sync_every = 3}};
  GPT2 unbuilt(dropping_gpt);
  options.activations = footprint(
      unbuilt,
      [&] {
        return language_loss(unbuilt, 0, {0, 2});
      },
      static_cast<std::size_t>(world));
  const std::vector<RankPlan> planned = plan<DiLoCo<AdamW>>(unbuilt, options);
  const auto seen = results_of(world, [&](TestComm& comm) {
    GPT2 model(dropping_gpt);
    DiLoCo<AdamW> optimizer(stage, model, comm, {}, options.sharding, options.diloco);
    const std::size_t before = comm.bytes_sent();
    for (std::size_t step = 0; step < 6; ++step) {
      accumulate(model, split_batch(12, 2),
                 [&](const MicroBatch& part) { return language_loss(model, step, part); });
      optimizer.step();
    }
    return std::vector{(comm.bytes_sent() - before) / 6, memory_usage().live.total()};
  });
  for (int rank = 0; rank < world; ++rank) {
    CHECK(seen[rank] == std::vector{planned[rank].sent, planned[rank].held.total()});
  }
}

TEST_CASE("planning a model allocates none of it") {
  const std::size_t before = memory_usage().live.total();
  reset_peak_memory();
  GPT2 model(GPT2Config::preset("gpt2-large").value());
  const RankPlan alone = plan<AdamW>(model, {}).front();
  CHECK(memory_usage().peak == before);
  CHECK(alone.held.total() == 16 * std::size_t{774'030'080});  // The published count.
}

TEST_CASE("a config's footprint suits only a model of that config and dtype") {
  GPT2Config config{.vocabulary = 11, .positions = 4, .width = 8, .layers = 1, .heads = 2};
  GPT2 model(config);
  const Footprint doubles = footprint(config, {.dtype = DType::float64});
  CHECK_THROWS_WITH(plan<SGD>(model, {.activations = doubles}), contains("dtype is float64"));
  model.to(DType::float64);
  CHECK(plan<SGD>(model, {.activations = doubles})[0].at_peak.total() > doubles.peak);
  Perceptron other;
  CHECK_THROWS_WITH(plan<SGD>(other, {.activations = doubles}), contains("another config"));
  config.layers = 2;
  CHECK_THROWS_WITH(plan<SGD>(model, {.activations = footprint(config, {.dtype = DType::float64})}),
                    contains("another config"));
}

TEST_CASE("a plan with no ranks is refused") {
  Perceptron model;
  CHECK_THROWS_WITH(plan<AdamW>(model, {.world = 0}), contains("0 ranks"));
}

}  // namespace lockstep::testing
