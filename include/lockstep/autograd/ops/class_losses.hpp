#pragma once

// Losses over classes, which lie along the last dimension.

#include <cstdint>
#include <initializer_list>

#include "lockstep/autograd/ops/elementwise_losses.hpp"
#include "lockstep/autograd/ops/indexing.hpp"
#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/autograd/ops/normalize.hpp"
#include "lockstep/autograd/ops/random.hpp"

namespace lockstep {

struct NllOptions {
  Tensor weight{};  ///< Of each class.
  std::int32_t ignore_index = ignored_index;
  Reduction reduction = Reduction::mean;
};

struct CrossEntropyOptions {
  Tensor weight{};  ///< Of each class.
  std::int32_t ignore_index = ignored_index;
  Reduction reduction = Reduction::mean;
  double label_smoothing = 0;  ///< The share of each target that is spread over all classes.
};

/// What the mean of `cross_entropy` or `nll_loss` divides by: the total class weight of the targets
/// that count, or the number of rows of soft targets. As a `MicroBatch`'s weight, it makes the
/// step's loss that of the whole batch.
double loss_weight(const Tensor& targets, const CrossEntropyOptions& options = {});

namespace detail {

/// Only `{}` converts to a list of these.
struct NoOptions {
  explicit NoOptions() = default;
};

}  // namespace detail

/// `logits` is [..., classes]. `targets` is [...] in integers, or probabilities in the shape of
/// `logits`. The mean divides by `loss_weight`, and is 0 if that is.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     const CrossEntropyOptions& options);

/// Makes `{}` mean the default options, and not an ignored class of 0.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     std::initializer_list<detail::NoOptions> /*none*/);

/// `cross_entropy` for log-probabilities and integer targets.
Tensor nll_loss(const Tensor& log_probabilities, const Tensor& targets,
                const NllOptions& options = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/class_losses.ipp"
#endif
