#pragma once

// All that the engine knows of islands. They are in dist/islands, and ZeRO can be read without
// them.

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/dist/micro_batch.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep::detail {

/// Micro-batches whose gradients are added in one series of rounds: a step's, or an island's.
struct Share {
  std::vector<std::size_t> micro_batches;
  double total_weight = 0;  ///< What the mean divides by.
  bool ends_step = true;    ///< Whether nothing more is added to their sum.
};

/// This rank's part of an array that islands keep from step to step, for one parameter.
struct IslandArray {
  std::string name;
  DType dtype = DType::float32;
  std::size_t size = 0;  ///< On all ranks of a team together.
  Range held;            ///< Where `entries` lie in it.
  bool counted = true;   ///< Whether this rank speaks for them within its team.
  Buffer entries{};      ///< Unset if another team has the island.
};

/// A loop that may take a step back sets this. If it is true on any rank after the passes, islands
/// leave their arrays as they were, and the gradients mean nothing.
inline LightFunction<bool()>& step_is_spoilt() {
  thread_local LightFunction<bool()> check;
  return check;
}

class IslandHooks {
 public:
  using Models = std::vector<std::shared_ptr<ShardState>>;
  using RunRounds = FunctionRef<const Share&>;

  virtual ~IslandHooks() = default;

  /// Runs this team's shares of a step, in which `models` may take part.
  virtual void run(const Models& models, const std::vector<MicroBatch>& parts, bool training,
                   RunRounds run_rounds) = 0;

  /// Called when the team's rounds are done, and before their sum is turned into the mean.
  virtual void finish_gradients() = 0;

  /// Makes the arrays that the next step needs and that do not exist yet, as zeros.
  virtual void add_arrays() = 0;
  /// What a checkpoint must hold. Every rank gets the same names in the same order.
  virtual std::vector<IslandArray> arrays(const Parameter& parameter) const = 0;
  /// Says what those arrays mean. It is empty if there are none.
  virtual std::string recipe() const = 0;

  /// The steps from one message to the next.
  virtual std::size_t period() const { return 1; }
  virtual LocalSteps* local_steps() { return nullptr; }
  virtual void count(MemoryBytes& total) const = 0;
};

}  // namespace lockstep::detail
