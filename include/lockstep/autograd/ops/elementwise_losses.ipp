#pragma once

#include <algorithm>
#include <cmath>

#include "lockstep/autograd/ops/elementwise_losses.hpp"
#include "lockstep/autograd/ops/map.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/unfused.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE void require_pair(std::string_view op, const Tensor& input, const Tensor& target) {
  require_alike(op, input, target);
  if (input.shape() != target.shape()) {
    fail(op, ": the input has shape ", describe(input.shape()), ", but the target has ",
         describe(target.shape()));
  }
}

LOCKSTEP_INLINE Tensor reduce_losses(std::string_view op, const Tensor& losses,
                                     lockstep::Reduction reduction) {
  if (reduction == lockstep::Reduction::batchmean) {
    return sum(losses) / static_cast<double>(losses.shape()[dimension_of(op, losses, 0)]);
  }
  if (reduction == lockstep::Reduction::none) {
    return losses;
  }
  return reduction == lockstep::Reduction::sum ? sum(losses) : mean(losses);
}

LOCKSTEP_INLINE Tensor weigh_losses(std::string_view op, std::string_view what,
                                    const Tensor& losses, const Tensor& weight) {
  if (!weight.defined()) {
    return losses;
  }
  require_alike(op, losses, weight);
  if (broadcast_shape(losses.shape(), weight.shape()) != losses.shape()) {
    fail(op, ": a ", what, " of shape ", describe(weight.shape()),
         " does not broadcast to the input's shape, ", describe(losses.shape()));
  }
  return losses * weight;
}

LOCKSTEP_INLINE Tensor expected_term(const Tensor& probability, const Tensor& logarithm) {
  const auto cancels = [](double p, double value) { return p == 0 && std::isinf(value) ? 1 : 0; };
  return probability * where(map_elements(cancels, probability, logarithm) > 0, 0, logarithm);
}

}  // namespace detail

LOCKSTEP_INLINE Tensor mse_loss(const Tensor& input, const Tensor& target,
                                const LossOptions& options) {
  detail::require_pair("mse_loss", input, target);
  const Tensor error = input - target;
  return detail::reduce_losses("mse_loss", error * error, options.reduction);
}

LOCKSTEP_INLINE Tensor l1_loss(const Tensor& input, const Tensor& target,
                               const LossOptions& options) {
  detail::require_pair("l1_loss", input, target);
  return detail::reduce_losses("l1_loss", abs(input - target), options.reduction);
}

LOCKSTEP_INLINE Tensor huber_loss(const Tensor& input, const Tensor& target,
                                  const HuberOptions& options) {
  detail::require_pair("huber_loss", input, target);
  if (!(options.delta > 0)) {
    detail::fail("huber_loss: delta must be above 0, but it is ", options.delta);
  }
  const auto slope = [delta = options.delta](double at) { return std::clamp(at, -delta, delta); };
  const auto value = [slope](double at) {
    return slope(at) * (at - detail::unfused(0.5 * slope(at)));
  };
  return detail::reduce_losses(
      "huber_loss", detail::mapped("huber_loss", input - target, value, slope), options.reduction);
}

LOCKSTEP_INLINE Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                                      const SmoothL1Options& options) {
  detail::require_pair("smooth_l1_loss", input, target);
  if (!(options.beta >= 0)) {
    detail::fail("smooth_l1_loss: beta must be at least 0, but it is ", options.beta);
  }
  return options.beta == 0
             ? l1_loss(input, target, {options.reduction})
             : huber_loss(input, target, {options.reduction, options.beta}) / options.beta;
}

LOCKSTEP_INLINE Tensor
binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                 const BinaryCrossEntropyWithLogitsOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy_with_logits";
  detail::require_pair(op, logits, target);
  const Tensor if_one = detail::weigh_losses(op, "pos_weight", target, options.pos_weight);
  const Tensor positive = if_one * softplus(-logits);
  const Tensor if_zero = 1 - target;
  const Tensor losses = positive + if_zero * softplus(logits);
  return detail::reduce_losses(op, detail::weigh_losses(op, "weight", losses, options.weight),
                               options.reduction);
}

LOCKSTEP_INLINE Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                                            const BinaryCrossEntropyOptions& options) {
  constexpr std::string_view op = "binary_cross_entropy";
  detail::require_pair(op, input, target);
  const Tensor p = input.detach();
  const Tensor t = target.detach();
  const Tensor if_one = clamp(log(p), -100);
  const Tensor if_zero = clamp(log1p(-p), -100);
  const auto value = [](double guess, double truth, double one, double zero) {
    if (guess < 0 || guess > 1) {
      detail::fail("binary_cross_entropy: ", guess, " is not a probability. For logits, use ",
                   "binary_cross_entropy_with_logits");
    }
    return detail::unfused((truth - 1) * zero) - detail::unfused(truth * one);
  };
  const auto backward = [p, t, by_target = target.requires_grad() ? if_zero - if_one : Tensor()](
                            const Tensor& gradient, Gradients& inputs) {
    const auto chain = [](double guess, double truth, double upstream) {
      return upstream * (guess - truth) / std::max(guess * (1 - guess), double{1e-12F});
    };
    inputs.add(0, detail::map_elements(chain, p, t, gradient));
    if (inputs.wanted(1)) {
      inputs.add(1, gradient * by_target);
    }
  };
  const Tensor losses =
      record(detail::map_elements(value, p, t, if_one, if_zero), {input, target}, backward);
  return detail::reduce_losses(op, detail::weigh_losses(op, "weight", losses, options.weight),
                               options.reduction);
}

LOCKSTEP_INLINE Tensor kl_div(const Tensor& input, const Tensor& target,
                              const KlDivOptions& options) {
  detail::require_pair("kl_div", input, target);
  const Tensor probability = options.log_target ? exp(target) : target;
  const Tensor absent = probability == 0;
  const Tensor logarithm = options.log_target ? target : log(where(absent, 1, target));
  return detail::reduce_losses("kl_div", probability * where(absent, 0, logarithm - input),
                               options.reduction);
}

}  // namespace lockstep
