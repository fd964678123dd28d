#pragma once

#include <algorithm>
#include <cmath>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/unfused.hpp"
#include "lockstep/nn/evaluating.hpp"
#include "lockstep/train/task_pass.hpp"
#include "lockstep/train/validation.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE std::size_t held_out_batches(const Task& data, std::size_t most_batches) {
  const double steps = std::ceil(data.steps_per_epoch());
  if (!(steps >= 0 && steps < 0x1p63)) {
    fail("held-out data must have an end, but its steps_per_epoch() is ", steps);
  }
  const auto all = static_cast<std::size_t>(steps);
  return most_batches == 0 ? all : std::min(all, most_batches);
}

}  // namespace detail

LOCKSTEP_INLINE std::optional<HeldOutLoss> held_out_loss(Module& model, const Ranks& ranks,
                                                         const Task& data,
                                                         const HeldOutOptions& options,
                                                         detail::Where where) {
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
