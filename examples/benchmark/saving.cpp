// What checkpoints cost: the processor time of one of a small model, as the world doubles, and the
// time that a Trainer loses to one of a model with SmolLM2-135M's sizes.
//
// Usage: benchmark_saving NEW_FOLDER

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <exception>
#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/nn/layers.hpp"
#include "lockstep/optim/sgd.hpp"
#include "lockstep/train.hpp"

namespace {

/// The median of a few saves, each summed over all ranks. No checkpoint is removed meanwhile, since
/// some file systems are slow to make a file soon after many were removed.
double seconds_to_save(const std::filesystem::path& folder, int world) {
  std::array<double, 5> seconds{};
  lockstep::launch(world, [&](auto& comm) {
    lockstep::Linear model(128, 128);
    lockstep::ZeroOptimizer<lockstep::SGD, 3> optimizer(model, comm);
    for (double& taken : seconds) {
      comm.barrier();
      const std::clock_t start = comm.rank() == 0 ? std::clock() : 0;
      lockstep::save_checkpoint(folder, model, optimizer, {}, {.keep = seconds.size()});
      comm.barrier();
      if (comm.rank() == 0) {
        taken = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
      }
    }
  });
  std::sort(seconds.begin(), seconds.end());
  return seconds[seconds.size() / 2];
}

/// Compares the steps just after each save, which share the machine with its writing, with as many
/// just before it.
void time_saves_in_training(const std::filesystem::path& folder) {
  using namespace lockstep;
  constexpr std::size_t half = 10;
  constexpr std::size_t saves = 4;
  using Clock = std::chrono::steady_clock;
  std::vector<Clock::time_point> ends{Clock::now()};  // Of each step.
  std::vector<double> step_seconds{0};
  const auto note = [&](const StepRecord& step) {
    ends.push_back(Clock::now());
    step_seconds.push_back(step.ms / 1000);
  };
  launch(1, [&](auto& comm) {
    Llama model({.vocabulary = 49152,
                 .positions = 256,
                 .width = 576,
                 .layers = 30,
                 .heads = 9,
                 .key_value_heads = 3,
                 .inner = 1536,
                 .tied_head = true});
    set_matmul(model, Matmul::int16);
    ZeroOptimizer<AdamW, 2> optimizer(model, comm);
    const TrainingWindows data(Tokens::from_bytes(std::string(4096, 'a')),
                               {.context = 256, .batch = 2, .micro_batch = 2});
    const TrainOptions options{.steps = (2 * saves + 1) * half,
                               .checkpoints = folder,
                               .save_every = 2 * half,
                               .on_step = note};
    Trainer(model, optimizer, comm, data, options).run();
  });
  const auto between = [&](std::size_t first, std::size_t last) {
    return std::chrono::duration<double>(ends[last] - ends[first]).count();
  };
  std::puts("\nsave  seconds paused  seconds lost  share of a minute");
  for (std::size_t save = 1; save <= saves; ++save) {
    const std::size_t step = save * 2 * half;
    const double lost = between(step, step + half) - between(step - half, step);
    std::printf("%4zu  %14.2f  %12.2f  %16.1f%%\n", save,
                between(step, step + 1) - step_seconds[step + 1], lost, 100 * lost / 60);
  }
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2 || !std::filesystem::create_directory(arguments[1])) {
    std::fputs("usage: benchmark_saving NEW_FOLDER\n", stderr);
    return 2;
  }
  std::puts("world  CPU seconds  ms a rank");
  const std::filesystem::path folder = arguments[1];
  for (int world = 128; world <= 1024; world *= 2) {
    const double seconds = seconds_to_save(folder / std::to_string(world), world);
    std::printf("%5d  %11.3f  %9.2f\n", world, seconds, 1000 * seconds / world);
  }
  time_saves_in_training(folder / "training");
  std::filesystem::remove_all(folder);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
