// What each rank holds and sends, as its ledger and its Comm count it.

#include <sys/resource.h>

#include <csignal>
#include <filesystem>

#include "dist/problem.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing {
namespace {

constexpr std::size_t layer_width = 32;
constexpr std::size_t layer_size = layer_width * layer_width;
constexpr std::size_t layer_bytes = layer_size * sizeof(float);

struct SixteenLayers : Sequential {
  explicit SixteenLayers(bool mostly_frozen = false) {
    for (int layer = 0; layer < 16; ++layer) {
      add<Linear>(layer_width, layer_width, false).weight.freeze(mostly_frozen && layer % 7 != 1);
    }
  }
};

void step_layers(Module& model, Optimizer& optimizer, std::size_t micro_batches) {
  accumulate(model, split_batch(micro_batches, 1), [&](const MicroBatch& part) {
    return mean(model(randn({1, layer_width}, Random(part.begin))));
  });
  optimizer.step();
}

/// Steps one weight of 0 with plain SGD, after micro-batches with these gradients, and returns
/// their sum as the optimizer saw it.
std::vector<Numbers> accumulated(const Numbers& gradients, int world, int stage,
                                 const ShardOptions& sharding) {
  return results_of(world, [&](TestComm& comm) {
    Weights model({0}, DType::float32);
    const auto count = static_cast<double>(gradients.size());
    ShardedOptimizer<SGD> optimizer(stage, model, comm, {.lr = count}, sharding);
    accumulate(model, split_batch(gradients.size(), 1), [&](const MicroBatch& part) {
      return model(doubles({1}, {-gradients[part.begin]}));
    });
    optimizer.step();
    return weights_of({model.w}, optimizer);
  });
}

}  // namespace

TEST_CASE("gradients 1, 2 and 4 accumulate to 7 with offload on") {
  const TempFolder folder;
  const int stage = GENERATE(0, 1, 2, 3);
  for (const Numbers& sum :
       accumulated({1, 2, 4}, GENERATE(1, 2), stage, {.offload = folder.path()})) {
    CHECK(sum[0] == Approx(7).epsilon(1e-6));
  }
}

TEST_CASE("a bf16 run accumulates 1 and 256 times 2^-9 to 1.5, unless gradients are bf16 too") {
  Numbers gradients(257, 0x1p-9);
  gradients[0] = 1;
  const int stage = GENERATE(0, 1, 2, 3);
  CHECK(accumulated(gradients, 2, stage, {.precision = Precision::bf16})[1][0] ==
        Approx(1.5).epsilon(1e-6));
  CHECK(
      accumulated(gradients, 2, stage, {.precision = Precision::bf16, .half_grads = true})[1][0] ==
      Approx(1).epsilon(1e-6));
}

TEST_CASE("loss scaling saves a gradient that fp16 cannot hold") {
  const ShardOptions sharding{.precision = Precision::fp16, .half_grads = true};
  CHECK(accumulated({0x1p-30, 0x1p-30}, 2, GENERATE(0, 1, 2, 3), sharding)[0][0] == 0x1p-29);
}

TEST_CASE("master weights keep steps that are too small for 16 bits") {
  const int stage = GENERATE(0, 1, 2, 3);
  const auto seen = results_of(2, [&](TestComm& comm) {
    Weights model({1, 1}, DType::float32);
    ShardedOptimizer<SGD> optimizer(stage, model, comm, {.lr = 0x1p-10},
                                    {.precision = Precision::bf16});
    Numbers used;  // The sum of the weights that the model computes with.
    for (int step = 0; step < 9; ++step) {
      optimizer.zero_grad();
      const Tensor loss = model(doubles({2}, {-1, -1}));
      used.push_back(-loss.item());
      loss.backward();
      optimizer.step();
    }
    return Numbers{used[3], used[8], weights_of({model.w}, optimizer)[1]};
  });
  CHECK(seen == std::vector(2, Numbers{2, 2 + 0x1p-6, 1 + 9 * 0x1p-10}));
}

TEST_CASE("fp16 overflow on one rank makes all skip the step and halve the scale") {
  const int stage = GENERATE(0, 1, 2, 3);
  const auto seen = results_of(3, [&](TestComm& comm) {
    Weights model({0, 0, 0}, DType::float32);
    ShardedOptimizer<SGD> optimizer(stage, model, comm, {.lr = 3},
                                    {.precision = Precision::fp16, .half_grads = true});
    Numbers log;
    for (const double gradient : {100.0, 0.5}) {
      optimizer.zero_grad();
      model(doubles({3}, {comm.rank() == 2 ? gradient : 0, 0, 0})).backward();
      optimizer.clip_grad_norm(1);
      log.push_back(optimizer.step() ? 1 : 0);
      log.push_back(optimizer.loss_scale());
      log.push_back(weights_of({model.w}, optimizer)[0]);
    }
    return log;
  });
  for (const Numbers& log : seen) {
    CHECK(distance(log, {0, 32768, 0, 1, 32768, -0.5}) < 1e-6);
  }
}

TEST_CASE("16 layers at stage 3 on 4 ranks peak at one shard and two layers") {
  const bool mostly_frozen = GENERATE(false, true);
  const Overlap overlap = GENERATE(Overlap::off, Overlap::on);
  const auto peaks = results_of(4, [&](TestComm& comm) {
    SixteenLayers model(mostly_frozen);
    ZeroOptimizer<AdamW, 3> optimizer(model, comm, {}, {.overlap = overlap});
    step_layers(model, optimizer, 6);
    step_layers(model, optimizer, 6);
    return std::vector{memory_usage().highest.params, memory_usage().live.optimizer};
  });
  const std::size_t layers = overlap == Overlap::on ? 2 : 1;  // The second is the prefetched one.
  const std::size_t trained = mostly_frozen ? 3 : 16;
  CHECK(peaks ==
        std::vector(4, std::vector{(4 + layers) * layer_bytes, trained * layer_bytes / 2}));
}

TEST_CASE("with overlap, forward and backward each fetch the next layer early") {
  const auto peaks = results_of(4, [&](TestComm& comm) {
    SixteenLayers model;
    ZeroOptimizer<SGD, 3> optimizer(model, comm, {}, {.overlap = Overlap::on});
    step_layers(model, optimizer, 4);
    reset_peak_memory();
    const Tensor loss = mean(model(randn({1, layer_width}, Random())));
    const std::size_t in_forward = memory_usage().highest.params;
    reset_peak_memory();
    loss.backward();
    return std::vector{in_forward, memory_usage().highest.params};
  });
  CHECK(peaks == std::vector(4, std::vector{6 * layer_bytes, 6 * layer_bytes}));
}

TEST_CASE("stages 2 and 3 hold the whole gradient of only the buckets in hand") {
  const int stage = GENERATE(2, 3);
  const std::size_t bucket = GENERATE(1, 3);
  const Overlap overlap = GENERATE(Overlap::off, Overlap::on);
  const auto peaks = results_of(4, [&](TestComm& comm) {
    SixteenLayers model;
    ShardedOptimizer<SGD> optimizer(stage, model, comm, {},
                                    {.bucket_bytes = bucket * layer_bytes, .overlap = overlap});
    step_layers(model, optimizer, 8);
    return std::vector{memory_usage().highest.grads};
  });
  const std::size_t buckets = overlap == Overlap::on ? 2 : 1;
  CHECK(peaks == std::vector(4, std::vector{(4 + buckets * bucket) * layer_bytes}));
}

TEST_CASE("with 16-bit gradients, ranks hold and send what the paper says") {
  constexpr std::size_t p = 16 * layer_size;
  const std::size_t n = GENERATE(2, 4, 8);
  const int stage = GENERATE(0, 1, 2, 3);
  // Stage 1 keeps its chunk's gradient beside the whole one, and gathers that as well.
  const std::array held{16 * p, 4 * p + 14 * p / n, 2 * p + 14 * p / n, 16 * p / n};
  const std::size_t sent = (stage % 2 == 0 ? 4 : 6) * p * (n - 1) / n;
  const auto seen = results_of(static_cast<int>(n), [&](TestComm& comm) {
    SixteenLayers model;
    ShardedOptimizer<AdamW> optimizer(stage, model, comm, {},
                                      {.precision = Precision::bf16, .half_grads = true});
    const std::size_t before = comm.bytes_sent();
    step_layers(model, optimizer, n);
    return std::vector{memory_usage().live.total(), comm.bytes_sent() - before};
  });
  CHECK(seen == std::vector(n, std::vector{held.at(stage), sent}));
}

TEST_CASE("no_sync reduces once a step, however many rounds it has") {
  const bool no_sync = GENERATE(false, true);
  const auto seen = results_of(2, [&](TestComm& comm) {
    SixteenLayers model;
    ZeroOptimizer<SGD, 2> optimizer(model, comm, {}, {.no_sync = no_sync});
    const std::size_t before = comm.bytes_sent();
    step_layers(model, optimizer, 6);
    return std::vector{comm.bytes_sent() - before};
  });
  CHECK(seen == std::vector(2, std::vector{(no_sync ? 2 : 4) * (8 * layer_bytes)}));
}

TEST_CASE("offload at stage 3 leaves nothing in memory between steps, and no file behind") {
  const TempFolder folder;
  const auto held = results_of(2, [&](TestComm& comm) {
    SixteenLayers model;
    ZeroOptimizer<AdamW, 3> optimizer(model, comm, {}, {.offload = folder / "made"});
    step_layers(model, optimizer, 2);
    return std::vector{memory_usage().live.total()};
  });
  CHECK(held == std::vector(2, std::vector<std::size_t>{0}));
  CHECK(std::filesystem::is_empty(folder / "made"));
}

TEST_CASE("offload streams a layer that is longer than its buffers") {
  const TempFolder folder;
  const Problem problem{
      .model =
          [] {
            auto model = std::make_unique<Sequential>();
            model->add<Linear>(3, 300'001, false);
            model->to(DType::float64);
            return model;
          },
      .loss = [](Module& model, std::size_t step,
                 const MicroBatch& part) { return mean(tanh(model(rows_of(step, part, 3)))); },
      .parts = split_batch(3, 1),
      .steps = 2};
  const Method adam = method<AdamW>();
  const bool same = bits_of(solve_on_ranks(problem, adam, 2, 3, {.offload = folder.path()})) ==
                    bits_of(solve_alone(problem, adam));
  CHECK(same);
}

TEST_CASE("an offload folder that is unwritable or full is named in the error") {
  const TempFolder folder;
  const std::string below_a_file = folder.write("file", "") / "offload";
  check_all_failed(try_on_ranks({}, method<AdamW>(), 2, 3, {.offload = below_a_file}),
                   {below_a_file});

  rlimit before{};
  REQUIRE(getrlimit(RLIMIT_FSIZE, &before) == 0);
  const rlimit small{100, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  setrlimit(RLIMIT_FSIZE, &small);
  const auto full = try_on_ranks({}, method<AdamW>(), 2, 3, {.offload = folder.path()});
  setrlimit(RLIMIT_FSIZE, &before);
  std::signal(SIGXFSZ, handler);
  check_all_failed(full, {"make room", folder.path()});
}

TEST_CASE("ten times the steps takes no more memory") {
  const int stage = GENERATE(0, 1, 2, 3);
  for (const auto& peaks : results_of(2, [&](TestComm& comm) {
         Problem problem = gpt_problem();
         const auto model = problem.model();
         ShardedOptimizer<AdamW> optimizer(stage, *model, comm);
         solve(problem, *model, optimizer);
         const std::size_t early = memory_usage().peak;
         problem.steps *= 9;
         solve(problem, *model, optimizer);
         return std::vector{early, memory_usage().peak};
       })) {
    CHECK(peaks[1] == peaks[0]);
  }
}

}  // namespace lockstep::testing
