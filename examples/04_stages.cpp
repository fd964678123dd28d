// 4. The three stages of ZeRO: what each saves, and what it costs.
//
// Under DDP every rank holds the same three things: parameters, gradients and optimizer state. With
// AdamW in float32 that is 4 + 4 + 8 bytes a parameter, on every rank. ZeRO removes the copies one
// kind at a time, by making each rank the owner of one chunk:
//
//   stage 1  A rank updates only its chunk, so it needs only that chunk's optimizer state.
//   stage 2  It then needs only that chunk's gradient too, and drops the rest layer by layer.
//   stage 3  It keeps only its chunk of the parameters, and borrows each layer while it runs.
//
// None of this changes the arithmetic. The price is in bytes sent, and only stage 3 need pay it.

#include <array>
#include <cmath>
#include <cstdio>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

constexpr int world = 4;

struct Measured {
  MemoryBytes held;      // Between steps.
  std::size_t peak = 0;  // During a step, with activations and borrowed layers.
  std::size_t sent = 0;  // In one step.
  std::vector<double> weights;
};

/// Trains a model of a million parameters for three steps, and gives rank 0's figures for the last.
Measured measure(int stage) {
  std::array<Measured, world> ranks;
  launch(world, [&](auto& comm) {
    tutorial::Network model(/*width=*/256, /*hidden=*/16);
    // This is ZeroOptimizer<AdamW, Stage> with the stage chosen at run time. Stage 0 is DDP.
    ShardedOptimizer<AdamW> optimizer(stage, model, comm);
    const Range samples = chunk_bounds(16, world)[comm.rank()];

    Measured& mine = ranks[comm.rank()];
    for (std::size_t step = 0; step < 3; ++step) {
      const std::size_t sent_before = comm.bytes_sent();
      reset_peak_memory();

      optimizer.gather();
      optimizer.zero_grad();
      tutorial::loss_on(model, step, {samples.begin, samples.end}).backward();
      optimizer.step();

      mine.held = optimizer.memory_bytes();
      mine.peak = memory_usage().peak;
      mine.sent = comm.bytes_sent() - sent_before;
    }
    mine.weights = tutorial::weights_of(model, optimizer);
  });
  return ranks[0];
}

void lesson() {
  const std::array stages{measure(0), measure(1), measure(2), measure(3)};
  const auto each = [&](std::size_t bytes) {
    return static_cast<double>(bytes) / static_cast<double>(stages[0].weights.size());
  };

  std::printf("Bytes a parameter on one of %d ranks, for %zu parameters\n\n", world,
              stages[0].weights.size());
  std::printf("stage  params  grads  optimizer   peak   sent  weights\n");
  for (std::size_t stage = 0; stage < stages.size(); ++stage) {
    const Measured& row = stages[stage];
    std::printf("%5zu %7.2f %6.2f %10.2f %6.2f %6.2f  %016llx\n", stage, each(row.held.params),
                each(row.held.grads), each(row.held.optimizer), each(row.peak), each(row.sent),
                tutorial::fingerprint(row.weights));
  }
  // An all-reduce is a reduce-scatter and an all-gather, and each of those sends 4 * 3/4 bytes a
  // parameter. Stage 2 gathers new weights where DDP gathers gradients, so it sends the same. Stage
  // 3 gathers each layer twice, for forward and for backward. Stage 1 gathers both, because it
  // keeps the whole mean gradient readable; stage 2 is the better choice unless you need that.
  std::printf("\n");

  const auto near = [](double value, double expected) {
    return std::abs(value / expected - 1) < 0.03;
  };
  bool same_weights = true;
  bool peak_falls = true;
  for (std::size_t stage = 1; stage < stages.size(); ++stage) {
    same_weights &= stages[stage].weights == stages[0].weights;
    peak_falls &= stages[stage].peak < stages[stage - 1].peak;
  }
  tutorial::claim(same_weights, "every stage trains to the same bits");
  tutorial::claim(peak_falls, "the peak falls with each stage");
  tutorial::claim(near(each(stages[3].held.total()), 16.0 / world), "stage 3 holds 16 / 4 bytes");
  tutorial::claim(near(each(stages[2].sent), each(stages[0].sent)), "stage 2 sends what DDP does");
  tutorial::claim(near(each(stages[3].sent), 1.5 * each(stages[0].sent)),
                  "stage 3 sends 1.5 times as much");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
