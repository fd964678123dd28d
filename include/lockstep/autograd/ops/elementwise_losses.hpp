#pragma once

// Losses that compare each element of an input with the same element of a target.

#include <cstdint>
#include <string_view>

#include "lockstep/autograd/ops/activations.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/masks.hpp"

namespace lockstep {

enum class Reduction : std::uint8_t {
  mean,
  sum,
  none,       ///< A loss for each element or sample.
  batchmean,  ///< The sum over the size of the first dimension.
};

struct LossOptions {
  Reduction reduction = Reduction::mean;
};

struct HuberOptions {
  Reduction reduction = Reduction::mean;
  double delta = 1;  ///< The error at which the loss turns from quadratic to linear.
};

struct SmoothL1Options {
  Reduction reduction = Reduction::mean;
  double beta = 1;  ///< As Huber's `delta`, but the linear part has a slope of 1.
};

struct BinaryCrossEntropyOptions {
  Tensor weight{};  ///< Of each element; it broadcasts.
  Reduction reduction = Reduction::mean;
};

struct BinaryCrossEntropyWithLogitsOptions {
  Tensor weight{};  ///< Of each element; it broadcasts.
  Reduction reduction = Reduction::mean;
  Tensor pos_weight{};  ///< Of the term for a target of 1; it broadcasts.
};

struct KlDivOptions {
  Reduction reduction = Reduction::mean;  ///< `batchmean` gives the divergence as it is defined.
  bool log_target = false;                ///< Whether the target holds logarithms too.
};

namespace detail {

void require_pair(std::string_view op, const Tensor& input, const Tensor& target);
Tensor reduce_losses(std::string_view op, const Tensor& losses, lockstep::Reduction reduction);

/// `losses` times `weight`, if there is one, which may not enlarge them.
Tensor weigh_losses(std::string_view op, std::string_view what, const Tensor& losses,
                    const Tensor& weight);

/// `probability * logarithm`, where a probability of 0 cancels an infinite logarithm.
Tensor expected_term(const Tensor& probability, const Tensor& logarithm);

}  // namespace detail

Tensor mse_loss(const Tensor& input, const Tensor& target, const LossOptions& options);
Tensor l1_loss(const Tensor& input, const Tensor& target, const LossOptions& options = {});
Tensor huber_loss(const Tensor& input, const Tensor& target, const HuberOptions& options = {});
Tensor smooth_l1_loss(const Tensor& input, const Tensor& target,
                      const SmoothL1Options& options = {});

/// The binary cross-entropy of `sigmoid(logits)`, right for finite logits of any size.
Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& target,
                                        const BinaryCrossEntropyWithLogitsOptions& options = {});

/// Of probabilities. As in PyTorch, a logarithm counts as at least -100, and the gradient's
/// denominator as at least 1e-12.
Tensor binary_cross_entropy(const Tensor& input, const Tensor& target,
                            const BinaryCrossEntropyOptions& options = {});

/// `target * (log(target) - input)`, where `input` holds logarithms. A target of 0 adds nothing.
Tensor kl_div(const Tensor& input, const Tensor& target, const KlDivOptions& options = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/elementwise_losses.ipp"
#endif
