#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/convert.hpp"
#include "lockstep/kernels/dispatch.hpp"
#include "lockstep/models/generator.hpp"  // It defines `generate`.
#include "lockstep/models/sampling.hpp"

namespace lockstep::detail {

/// The first of the greatest logits. It is all that greedy decoding needs, so it is one pass.
template <class T>
std::size_t likeliest_of(const T* logits, std::size_t count) {
  std::size_t best = 0;
  T top = logits[0];
  for (std::size_t token = 1; token < count; ++token) {
    if (!(logits[token] <= top)) {
      if (std::isnan(top)) {
        break;
      }
      best = token;
      top = logits[token];
    }
  }
  if (!std::isfinite(top)) {
    fail("generate: the model's logits are not finite. Its weights have diverged or are damaged");
  }
  return best;
}

template <class T>
std::int32_t draw_from(std::span<const T> logits, const SamplingOptions& options, double chance) {
  const std::size_t likeliest = likeliest_of(logits.data(), logits.size());
  if (options.temperature == 0 || options.top_k == 1) {
    return static_cast<std::int32_t>(likeliest);
  }
  const std::size_t most =
      options.top_k == 0 ? logits.size() : std::min(options.top_k, logits.size());
  std::vector<std::size_t> tokens;  // The likeliest first. It stays empty if order does not matter.
  if (most < logits.size() || options.top_p < 1) {
    tokens.resize(logits.size());
    std::iota(tokens.begin(), tokens.end(), 0);
    std::partial_sort(tokens.begin(), tokens.begin() + static_cast<std::ptrdiff_t>(most),
                      tokens.end(), [&](std::size_t left, std::size_t right) {
                        return std::pair(-logits[left], left) < std::pair(-logits[right], right);
                      });
  }
  std::vector<double> bounds(most);
  if (tokens.empty()) {
    convert(logits.data(), dtype_of<T>, bounds.data(), DType::float64, most);
  }
  for (std::size_t place = 0; !tokens.empty() && place < most; ++place) {
    bounds[place] = logits[tokens[place]];
  }
  const double top = logits[likeliest];
  double* const all = bounds.data();
  kernels<double>().combine(Arithmetic::subtract, most, {all}, {&top, true}, all);
  kernels<double>().combine(Arithmetic::divide, most, {all}, {&options.temperature, true}, all);
  FunctionKernels<double, Function::exp>().apply({}, 0, most, all, all);
  double total = 0;
  for (std::size_t place = 0; place < most; ++place) {
    all[place] = total += all[place];
  }
  const auto last = options.top_p < 1
                        ? std::lower_bound(bounds.begin(), bounds.end() - 1, options.top_p * total)
                        : bounds.end() - 1;
  const auto drawn = std::upper_bound(bounds.begin(), last, chance * *last);
  const auto place = static_cast<std::size_t>(drawn - bounds.begin());
  return static_cast<std::int32_t>(tokens.empty() ? place : tokens[place]);
}

LOCKSTEP_INLINE std::int32_t draw_token(std::span<const float> logits,
                                        const SamplingOptions& options, double chance) {
  return draw_from(logits, options, chance);
}

LOCKSTEP_INLINE std::int32_t draw_token(std::span<const double> logits,
                                        const SamplingOptions& options, double chance) {
  return draw_from(logits, options, chance);
}

}  // namespace lockstep::detail
