#pragma once

#include <cmath>
#include <cstddef>
#include <limits>
#include <string_view>
#include <vector>

#include "lockstep/autograd/ops/class_losses.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

LOCKSTEP_INLINE double loss_weight(const Tensor& targets, const CrossEntropyOptions& options) {
  if (!detail::is_integer(targets.dtype())) {
    return static_cast<double>(detail::row_count("loss_weight", targets));
  }
  const bool weighted = options.weight.defined();
  const std::vector<double> weights = weighted ? options.weight.to_vector() : std::vector<double>();
  const Tensor classes = detail::checked_indices(
      "loss_weight", "target", targets,
      weighted ? weights.size() : std::numeric_limits<std::size_t>::max(), options.ignore_index);
  double total = 0;
  for (const std::int32_t target : classes.values<std::int32_t>()) {
    if (target != options.ignore_index) {
      total += weighted ? weights[static_cast<std::size_t>(target)] : 1;
    }
  }
  return total;
}

namespace detail {

/// The loss of each row of `scores`, which are weighted log-probabilities, for integer targets.
inline Tensor hard_target_losses(std::string_view op, const Tensor& scores, const Tensor& targets,
                                 const CrossEntropyOptions& options) {
  const Tensor classes =
      Targets(op, scores, targets, scores.size(-1), options.ignore_index).classes;
  const Tensor ignored = classes == options.ignore_index;
  Tensor likelihoods = squeeze(gather(scores, -1, unsqueeze(where(ignored, 0, classes), -1)), -1);
  if (const double spread = options.label_smoothing; spread > 0) {
    likelihoods = likelihoods * (1 - spread);
    likelihoods = likelihoods + mean(scores, -1) * spread;
  }
  return where(ignored, 0, -likelihoods);
}

inline Tensor class_loss(std::string_view op, const Tensor& logarithms, const Tensor& targets,
                         const CrossEntropyOptions& options) {
  const std::size_t classes = logarithms.shape()[dimension_of(op, logarithms, -1)];
  const double spread = checked_probability("label_smoothing", options.label_smoothing);
  if (options.weight.defined()) {
    require_features(op, "weight", options.weight, classes, logarithms);
  }
  Tensor losses;
  if (is_integer(targets.dtype())) {
    losses = hard_target_losses(op, weigh_losses(op, "weight", logarithms, options.weight), targets,
                                options);
  } else {
    require_pair(op, logarithms, targets);
    const Tensor smoothed = targets * (1 - spread) + spread / static_cast<double>(classes);
    losses =
        -sum(expected_term(weigh_losses(op, "weight", smoothed, options.weight), logarithms), -1);
  }
  if (options.reduction != lockstep::Reduction::mean) {
    return reduce_losses(op, losses, options.reduction);
  }
  const double total = loss_weight(targets, options);
  return total == 0 ? sum(losses) * 0 : sum(losses) / total;
}

}  // namespace detail

LOCKSTEP_INLINE Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                                     const CrossEntropyOptions& options) {
  if (detail::is_integer(targets.dtype()) && !options.weight.defined() &&
      options.label_smoothing == 0 && options.reduction == Reduction::mean) {
    return cross_entropy(logits, targets, options.ignore_index);  // The fused kernel.
  }
  detail::require_float("cross_entropy", logits);
  detail::dimension_of("cross_entropy", logits, -1);
  return detail::class_loss("cross_entropy", log_softmax(logits), targets, options);
}

LOCKSTEP_INLINE Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                                     std::initializer_list<detail::NoOptions> /*none*/) {
  return cross_entropy(logits, targets, CrossEntropyOptions{});
}

LOCKSTEP_INLINE Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                                const NllOptions& options) {
  detail::require_float("nll_loss", log_probabilities);
  if (!detail::is_integer(targets.dtype())) {
    detail::fail("nll_loss: each target must be an integer, but these are ", targets.dtype());
  }
  return detail::class_loss("nll_loss", log_probabilities, targets,
                            {options.weight, options.ignore_index, options.reduction});
}

}  // namespace lockstep
