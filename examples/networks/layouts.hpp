#pragma once

// Runs a training program on one thread and on several ranks, and compares every bit.

#include <cstddef>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "lockstep/nn.hpp"

namespace networks {

using Ranks = lockstep::Comm<lockstep::Threads>;

/// Shards `model` at stage 3, unless there are no ranks.
inline std::unique_ptr<lockstep::ShardedModel> shard_over(Ranks* ranks, lockstep::Module& model) {
  return ranks == nullptr ? nullptr
                          : std::make_unique<lockstep::ShardedModel>(
                                model, *ranks, lockstep::Sharding{.stage = 3});
}

struct Outcome {
  std::vector<double> losses{};  ///< Of each step.
  double evaluation = 0;         ///< The loss in eval mode, after the last step.
  std::vector<double> state{};   ///< The weights and buffers at the end.

  void add_state(const lockstep::Module& model, lockstep::Optimizer& optimizer) {
    const auto add = [&](const std::vector<double>& values) {
      state.insert(state.end(), values.begin(), values.end());
    };
    for (const lockstep::Parameter& parameter : model.parameters()) {
      add(optimizer.weights(parameter).to_vector());
    }
    for (const auto& buffer : model.named_buffers()) {
      add(buffer.value.to_vector());
    }
  }

  bool has_bits_of(const Outcome& other) const {
    const auto same = [](const std::vector<double>& left, const std::vector<double>& right) {
      return !left.empty() && left.size() == right.size() &&
             std::memcmp(left.data(), right.data(), left.size() * sizeof(double)) == 0;
    };
    return same(losses, other.losses) && same({evaluation}, {other.evaluation}) &&
           same(state, other.state);
  }
};

/// Four micro-batches, the last a short one. On three ranks, two are idle in the second round.
inline constexpr std::size_t small_batch = 14;
inline constexpr std::size_t small_micro_batch = 4;

struct Comparison {
  Outcome alone;     ///< On one thread.
  bool same = true;  ///< Whether each of three ranks had those bits.
};

/// `program` gets a null pointer when it is to run on one thread.
inline Comparison compare_layouts(const std::function<Outcome(Ranks*)>& program) {
  lockstep::manual_seed(1);
  lockstep::set_num_threads(1);
  Comparison comparison{program(nullptr)};
  lockstep::set_num_threads(0);
  std::vector<Outcome> outcomes(3);
  lockstep::launch(
      3, [&](Ranks& ranks) { outcomes[static_cast<std::size_t>(ranks.rank())] = program(&ranks); });
  for (const Outcome& outcome : outcomes) {
    comparison.same = comparison.same && outcome.has_bits_of(comparison.alone);
  }
  return comparison;
}

}  // namespace networks
