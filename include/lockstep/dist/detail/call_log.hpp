#pragma once

// Autograd nodes are numbered in the order that they are made. Forward logs the number at which
// each call of a unit begins and ends, and backward reads the log in reverse. So backward unshards
// exactly what forward did, in the opposite order, on every rank, whichever parameters each rank
// happened to use inside a unit. The log can hold many forward passes at once, and each backward
// pass takes only its own.

#include <cstddef>
#include <span>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

/// The start or the end of one call of a unit.
struct Mark {
  std::size_t unit;
  bool begins_call;    ///< Otherwise it ends one.
  std::size_t number;  ///< The number of the next autograd node to be made.
};

class CallLog {
 public:
  void add(Mark mark);

  /// Whether a call has begun and not ended.
  bool in_call() const { return depth_ > 0; }

  /// Removes and returns the marks of the outermost calls that made any of the nodes with these
  /// sorted `numbers`, or that made no node and lie among them.
  LightVector<Mark> take(std::span<const std::size_t> numbers);

  /// Forgets the calls of the pass that made `nodes`.
  void forget(Range nodes);

  /// Forgets the calls that made no node.
  void forget_empty();

  /// Keeps the log from growing with calls that no backward follows. A call is dropped at the
  /// second end of a step, not the first: in a GAN, the generator's backward pass comes after the
  /// critic's step.
  void end_step();

 private:
  /// An outermost call, with all those inside it.
  struct Call {
    LightVector<Mark> marks;
    bool outlasted_a_step = false;

    Range nodes() const { return {marks.front().number, marks.back().number}; }
  };

  LightVector<Call> calls_;
  LightVector<Mark> open_;  // The marks of the outermost call that has not ended.
  std::size_t depth_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/call_log.ipp"
#endif
