#pragma once

#include <cstddef>

#include "trainer/job/replica.hpp"
#include "trainer/run/recipe.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

/// When one rank saves, and what. With no --out, it never does. Every rank must make the same calls
/// of `load` and `save`.
class Checkpoints {
 public:
  Checkpoints(Replica& replica, const Recipe& recipe);

  /// Restores the newest that is whole, and returns its step.
  std::size_t load();
  void save(std::size_t step);

  bool due_after(std::size_t step) const;
  /// With no --save-every, whether ten minutes have passed on this rank's clock.
  bool overdue() const;

 private:
  Replica& replica_;
  const Settings& settings_;
  const Recipe& recipe_;
  Stopwatch unsaved_;
};

}  // namespace lockstep::trainer
