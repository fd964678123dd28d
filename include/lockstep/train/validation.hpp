#pragma once

// Scoring a model, sharded or not, on held-out data. Every rank must make the same calls.

#include <cstddef>
#include <functional>
#include <optional>

#include "lockstep/dist/accumulate.hpp"
#include "lockstep/train/task.hpp"

namespace lockstep {

struct HeldOutLoss {
  double loss = 0;         ///< The mean over the tokens, or the samples, that count.
  std::size_t tokens = 0;  ///< How many count: the micro-batches' total weight.
  Metrics metrics{};
};

struct HeldOutOptions {
  /// Of data with more batches than this, it reads this many, evenly spaced. 0 is all.
  std::size_t most_batches = 0;
  /// Asked after each batch. If it is true on any rank, all give up.
  std::function<bool()> should_stop{};
  /// Told after each batch how many are done, of how many, and the loss so far.
  std::function<void(std::size_t, std::size_t, const HeldOutLoss&)> on_batch{};
};

namespace detail {

/// How many batches `held_out_loss` reads.
std::size_t held_out_batches(const Task& data, std::size_t most_batches = 0);

}  // namespace detail

/// The loss and the metrics over one epoch of `data`, with the same bits on every rank and in any
/// layout. Returns nothing if it was stopped. A batch at a time keeps as many ranks busy as a step
/// of training does, and so needs no more memory.
std::optional<HeldOutLoss> held_out_loss(Module& model, const Ranks& ranks, const Task& data,
                                         const HeldOutOptions& options = {},
                                         detail::Where where = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/validation.ipp"
#endif
