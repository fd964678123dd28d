#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/optim/adafactor.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void FixedPointSums::show(std::size_t thread, std::size_t sum, double term) {
  std::int64_t& word = words(thread)[sum];
  if (scales_.empty()) {
    // Non-negative doubles sort as their bits do.
    word = std::max(word, std::bit_cast<std::int64_t>(std::abs(term)));
  } else if (const double scaled = term * scales_[sum]; scaled < 0x1p62) {
    word += static_cast<std::int64_t>(scaled);
  }
}

LOCKSTEP_INLINE std::vector<std::int64_t>& FixedPointSums::words(std::size_t thread) {
  words_[thread].resize(sums_);
  return words_[thread];
}

LOCKSTEP_INLINE std::vector<std::int64_t>& FixedPointSums::gathered() {
  std::vector<std::int64_t>& all = words(0);
  for (std::size_t thread = 1; thread < words_.size(); ++thread) {
    const std::vector<std::int64_t> theirs = std::exchange(words_[thread], {});
    for (std::size_t sum = 0; sum < theirs.size(); ++sum) {
      all[sum] = scales_.empty() ? std::max(all[sum], theirs[sum]) : all[sum] + theirs[sum];
    }
  }
  return all;
}

LOCKSTEP_INLINE AdafactorRule::Options AdafactorRule::GroupOptions::over(
    const Options& first) const {
  return {lr.value_or(first.lr),    beta2_decay.value_or(first.beta2_decay),
          eps1 ? eps1 : first.eps1, eps2.value_or(first.eps2),
          d.value_or(first.d),      weight_decay.value_or(first.weight_decay)};
}

LOCKSTEP_INLINE std::vector<Setting> AdafactorRule::settings(const Options& options) {
  using Limits = std::numeric_limits<double>;
  return {{"beta2_decay", options.beta2_decay, Limits::lowest(), Limits::min()},
          {"eps1", options.eps1.value_or(Limits::epsilon())},
          {"eps2", options.eps2},
          {"d", options.d, 1},
          {"weight_decay", options.weight_decay}};
}

LOCKSTEP_INLINE std::vector<Slot> AdafactorRule::slots(const Options& /*options*/,
                                                       const Shape& shape, DType dtype) {
  if (!factored(shape)) {
    return {{"variance", dtype}};
  }
  return {{"row_variance", dtype, shape.back()},
          {"column_variance", dtype, 1, element_count(shape) / shape[shape.size() - 2]}};
}

}  // namespace lockstep::detail
