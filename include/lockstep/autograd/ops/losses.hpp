#pragma once

#include <algorithm>
#include <cmath>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/autograd/ops/extremes.hpp"
#include "lockstep/autograd/ops/functions.hpp"
#include "lockstep/autograd/ops/normalize.hpp"
#include "lockstep/autograd/ops/reduce.hpp"
#include "lockstep/kernels/softmax.hpp"

namespace lockstep {

/// The target of a position that does not count, such as padding.
inline constexpr std::int32_t ignored_index = -100;

namespace detail {

/// One class for each row of a tensor.
struct Targets {
  Tensor classes;  ///< int32
  double share;    ///< Of one row in the mean; 0 if none counts.

  Targets(std::string_view op, const Tensor& rows, const Tensor& targets, std::size_t count,
          std::int32_t ignored)
      : classes(checked_indices(op, "target", targets, count, ignored)) {
    if (Shape(rows.shape().begin(), rows.shape().end() - 1) != targets.shape()) {
      fail(op, ": targets of shape ", describe(targets.shape()),
           " do not give one class for each row of shape ", describe(rows.shape()),
           ", whose last dimension is the classes");
    }
    const auto all = classes.values<std::int32_t>();
    const auto counted = std::ssize(all) - std::count(all.begin(), all.end(), ignored);
    share = counted == 0 ? 0 : 1 / static_cast<double>(counted);
  }
};

inline std::int32_t whole_class(std::string_view op, double ignored) {
  if (!(std::abs(ignored) < 0x1p31) || ignored != std::floor(ignored)) {
    fail(op,
         ": the third argument is the class to ignore, so it must be a whole number, but it is ",
         ignored, ". Leave it out to count every class");
  }
  return static_cast<std::int32_t>(ignored);
}

}  // namespace detail

/// The mean squared difference of two tensors of one shape.
inline Tensor mse_loss(const Tensor& prediction, const Tensor& target) {
  detail::require_alike("mse_loss", prediction, target);
  if (prediction.shape() != target.shape()) {
    detail::fail("mse_loss: the prediction has shape ", detail::describe(prediction.shape()),
                 ", but the target has ", detail::describe(target.shape()));
  }
  const Tensor error = prediction - target;
  return mean(error * error);
}

/// `logits` is [..., classes] and `targets` is [...], in integers. Returns the mean loss over the
/// targets that are not `ignored`, or 0 if there is none. `targets` may also be probabilities, in
/// the shape of `logits`.
inline Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                            std::int32_t ignored = ignored_index) {
  detail::require_float("cross_entropy", logits);
  const std::size_t count = logits.shape()[detail::dimension_of("cross_entropy", logits, -1)];
  if (targets.shape() == logits.shape() && targets.dtype() == logits.dtype()) {
    return -mean(sum(targets * log_softmax(logits), -1));
  }
  const detail::Targets checked("cross_entropy", logits, targets, count, ignored);
  // The gradient falls out of the same pass, and is kept in place of the logits.
  const Tensor slopes = detail::will_record({logits}) ? detail::empty_like(logits) : Tensor();
  const double total = dispatch(logits.dtype(), [&]<class T>(T) {
    return detail::cross_entropy_rows<T>(count, {detail::read<T>(logits), count},
                                         checked.classes.values<std::int32_t>(), ignored,
                                         {detail::write<T>(slopes), count});
  });
  return record(Tensor::full({}, total * checked.share, logits.dtype()), {logits},
                [slopes, share = checked.share](const Tensor& gradient, Gradients& inputs) {
                  std::byte* const values = detail::Access::bytes(slopes);
                  detail::scale_values(values, slopes.dtype(), gradient.item() * share, values,
                                       slopes.dtype(), slopes.numel());
                  inputs.add(0, slopes);
                });
}

/// Keeps a fraction, such as an amount of label smoothing, from being cut to the class 0.
template <std::floating_point Number>
Tensor cross_entropy(const Tensor& logits, const Tensor& targets, Number ignored) {
  return cross_entropy(logits, targets, detail::whole_class("cross_entropy", ignored));
}

/// The share of the targets, other than `ignored` ones, whose class has the largest logit. It is a
/// float64 scalar with no history.
inline Tensor accuracy(const Tensor& logits, const Tensor& targets,
                       std::int32_t ignored = ignored_index) {
  detail::require_float("accuracy", logits);
  const std::size_t count = logits.shape()[detail::dimension_of("accuracy", logits, -1)];
  const detail::Targets checked("accuracy", logits, targets, count, ignored);
  const auto classes = checked.classes.values<std::int32_t>();
  const std::vector<double> guesses = argmax(logits).to_vector();
  double right = 0;
  for (std::size_t row = 0; row < guesses.size(); ++row) {
    right += classes[row] != ignored && guesses[row] == classes[row] ? 1 : 0;
  }
  return Tensor::full({}, right * checked.share, DType::float64);
}

template <std::floating_point Number>
Tensor accuracy(const Tensor& logits, const Tensor& targets, Number ignored) {
  return accuracy(logits, targets, detail::whole_class("accuracy", ignored));
}

}  // namespace lockstep
