#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "lockstep/autograd/ops/losses.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/fold.hpp"
#include "lockstep/kernels/softmax.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Targets::Targets(std::string_view op, const Tensor& rows, const Tensor& targets,
                                 std::size_t count, std::int32_t ignored)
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

LOCKSTEP_INLINE std::int32_t whole_class(std::string_view op, double ignored) {
  if (!(std::abs(ignored) < 0x1p31) || ignored != std::floor(ignored)) {
    fail(op,
         ": the third argument is the class to ignore, so it must be a whole number, but it is ",
         ignored, ". Leave it out to count every class");
  }
  return static_cast<std::int32_t>(ignored);
}

}  // namespace detail

LOCKSTEP_INLINE Tensor mse_loss(const Tensor& prediction, const Tensor& target) {
  detail::require_alike("mse_loss", prediction, target);
  if (prediction.shape() != target.shape()) {
    detail::fail("mse_loss: the prediction has shape ", detail::describe(prediction.shape()),
                 ", but the target has ", detail::describe(target.shape()));
  }
  const Tensor error = prediction - target;
  return mean(error * error);
}

LOCKSTEP_INLINE Tensor cross_entropy(const Tensor& logits, const Tensor& targets,
                                     std::int32_t ignored) {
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

LOCKSTEP_INLINE Tensor accuracy(const Tensor& logits, const Tensor& targets, std::int32_t ignored) {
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

}  // namespace lockstep
