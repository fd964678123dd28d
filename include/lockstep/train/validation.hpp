#pragma once

// Scoring a model, sharded or not, on held-out data. Every rank must make the same calls.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <functional>
#include <optional>

#include "lockstep/core/unfused.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/train/task_pass.hpp"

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
inline std::size_t held_out_batches(const Task& data, std::size_t most_batches = 0) {
  const double steps = std::ceil(data.steps_per_epoch());
  if (!(steps >= 0 && steps < 0x1p63)) {
    fail("held-out data must have an end, but its steps_per_epoch() is ", steps);
  }
  const auto all = static_cast<std::size_t>(steps);
  return most_batches == 0 ? all : std::min(all, most_batches);
}

}  // namespace detail

/// The loss and the metrics over one epoch of `data`, with the same bits on every rank and in any
/// layout. Returns nothing if it was stopped. A batch at a time keeps as many ranks busy as a step
/// of training does, and so needs no more memory.
inline std::optional<HeldOutLoss> held_out_loss(Module& model, const Ranks& ranks, const Task& data,
                                                const HeldOutOptions& options = {},
                                                detail::Where where = {}) {
  const std::size_t all = detail::held_out_batches(data);
  const std::size_t count = detail::held_out_batches(data, options.most_batches);
  HeldOutLoss result;
  double sum = 0;
  detail::MetricSums metrics;
  for (std::size_t index = 0; index < count; ++index) {
    detail::TaskPass pass = [&] {
      const detail::Evaluating mode(model);  // `prepare` may run the model too.
      const NoGrad no_grad;
      return detail::TaskPass(data, model, ranks, detail::chunk_at(all, count, index).begin);
    }();
    const double mean = evaluate(model, pass.micro_batches(), pass.loss(), where);
    const bool stop =
        pass.finish(metrics, {options.should_stop && options.should_stop(), false}, where)[0];
    if (stop && index + 1 < count) {
      return std::nullopt;
    }
    sum += detail::unfused(mean * pass.weight());
    result = {.loss = metrics.weight > 0 ? sum / metrics.weight : 0,
              .tokens = static_cast<std::size_t>(metrics.weight),
              .metrics = metrics.means(data)};
    if (options.on_batch) {
      options.on_batch(index + 1, count, result);
    }
  }
  if (metrics.weight == 0) {
    detail::fail("held_out_loss: the data has no token or sample that counts");
  }
  return result;
}

}  // namespace lockstep
