// 2. One ZeRO step, small enough to do by hand.
//
// There are ten float64 weights, w = 0, 1, ..., 9, and four ranks. Rank r has the loss
// sum((w - r)^2) / 2, so its gradient is w - r, and the mean over the ranks is w - 1.5.
//
// AdamW's first step moves each weight by the learning rate, against the sign of its gradient. At a
// rate of 0.5, weights 0 and 1 go up by a half and the others go down by a half.
//
// The ranks own chunks of 3, 3, 2 and 2 weights. At 8 bytes each, all ten are 80 bytes, and a chunk
// is 24 or 16. That is enough to work out every number in the memory table.

#include <array>
#include <cmath>
#include <cstdio>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

constexpr int world = 4;

struct Outcome {
  std::vector<double> weights;
  MemoryBytes bytes;
};

template <int Stage>
std::array<Outcome, world> one_step() {
  std::array<Outcome, world> ranks;
  launch(world, [&](auto& comm) {
    const Parameter w(Eigen::VectorXd::LinSpaced(10, 0, 9));
    ZeroOptimizer<AdamW, Stage> optimizer({w}, comm, {.lr = 0.5, .weight_decay = 0});

    optimizer.gather();  // At stage 3 this assembles w from the ranks' chunks.
    optimizer.zero_grad();
    const Tensor distance = w - comm.rank();
    (sum(distance * distance) / 2).backward();
    optimizer.step();

    // The bytes are counted from live allocations, not from a formula.
    ranks[comm.rank()].bytes = optimizer.memory_bytes();
    ranks[comm.rank()].weights = optimizer.weights(w).to_vector();
  });
  return ranks;
}

/// What a rank whose chunk is `chunk` bytes should hold.
MemoryBytes by_hand(int stage, std::size_t chunk) {
  constexpr std::size_t whole = 80;
  switch (stage) {
    case 1:  // AdamW's two moments and a master copy of the weights, for the chunk only.
      return {.params = whole, .grads = whole + chunk, .optimizer = 3 * chunk};
    case 2:  // The rest of the gradient is dropped as soon as it has been sent.
      return {.params = whole, .grads = chunk, .optimizer = 3 * chunk};
    default:  // The chunk is all that is kept of the weights, so it is its own master copy.
      return {.params = chunk, .grads = chunk, .optimizer = 2 * chunk};
  }
}

void lesson() {
  const std::array stages{one_step<1>(), one_step<2>(), one_step<3>()};
  const std::vector<double> expected{0.5, 1.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5, 8.5};
  bool right_weights = true;
  bool right_bytes = true;

  std::printf("w after one step:");
  for (const double weight : stages[0][0].weights) {
    std::printf(" %.1f", weight);
  }
  std::printf("\n\nstage  rank  params  grads  optimizer   (one process would hold 80, 80, 160)\n");
  for (int stage = 1; stage <= 3; ++stage) {
    for (int rank = 0; rank < world; ++rank) {
      const auto& [weights, bytes] = stages[stage - 1][rank];
      std::printf("%5d %5d %7zu %6zu %10zu\n", stage, rank, bytes.params, bytes.grads,
                  bytes.optimizer);
      right_bytes &= bytes == by_hand(stage, rank < 2 ? 24 : 16);
      for (std::size_t index = 0; index < expected.size(); ++index) {
        right_weights &= std::abs(weights.at(index) - expected[index]) < 1e-7;
      }
    }
    std::printf("\n");
  }
  tutorial::claim(right_weights, "every rank at every stage has the weights worked out by hand");
  tutorial::claim(right_bytes, "and holds the bytes worked out by hand");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
