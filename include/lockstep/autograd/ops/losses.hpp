#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lockstep/autograd/ops/extremes.hpp"
#include "lockstep/autograd/ops/functions.hpp"
#include "lockstep/autograd/ops/normalize.hpp"
#include "lockstep/autograd/ops/reduce.hpp"

namespace lockstep {

/// The target of a position that does not count, such as padding.
inline constexpr std::int32_t ignored_index = -100;

namespace detail {

/// One class for each row of a tensor.
struct Targets {
  Tensor classes;  ///< int32
  double share;    ///< Of one row in the mean; 0 if none counts.

  Targets(std::string_view op, const Tensor& rows, const Tensor& targets, std::size_t count,
          std::int32_t ignored);
};

std::int32_t whole_class(std::string_view op, double ignored);

}  // namespace detail

/// The mean squared difference of two tensors of one shape.
Tensor mse_loss(const Tensor& prediction, const Tensor& target);

/// `logits` is [..., classes] and `targets` is [...], in integers. Returns the mean loss over the
/// targets that are not `ignored`, or 0 if there is none. `targets` may also be probabilities, in
/// the shape of `logits`.
Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                     std::int32_t ignored = ignored_index);

/// Keeps a fraction, such as an amount of label smoothing, from being cut to the class 0.
template <std::floating_point Number>
Tensor cross_entropy(const Tensor& logits, const Tensor& targets, Number ignored) {
  return cross_entropy(logits, targets, detail::whole_class("cross_entropy", ignored));
}

/// The share of the targets, other than `ignored` ones, whose class has the largest logit. It is a
/// float64 scalar with no history.
Tensor accuracy(const Tensor& logits, const Tensor& targets, std::int32_t ignored = ignored_index);

template <std::floating_point Number>
Tensor accuracy(const Tensor& logits, const Tensor& targets, Number ignored) {
  return accuracy(logits, targets, detail::whole_class("accuracy", ignored));
}

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/autograd/ops/losses.ipp"
#endif
