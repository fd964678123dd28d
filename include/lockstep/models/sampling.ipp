#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/math.hpp"
#include "lockstep/models/generator.hpp"  // It defines `generate`.
#include "lockstep/models/sampling.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::int32_t draw_token(const std::vector<double>& logits,
                                        const SamplingOptions& options, double chance) {
  const auto likeliest = std::max_element(logits.begin(), logits.end());
  const double top = *likeliest;
  if (!std::isfinite(top) ||
      std::any_of(logits.begin(), logits.end(), [](double logit) { return std::isnan(logit); })) {
    fail("generate: the model's logits are not finite. Its weights have diverged or are damaged");
  }
  if (options.temperature == 0 || options.top_k == 1) {
    return static_cast<std::int32_t>(likeliest - logits.begin());
  }
  std::vector<std::size_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const std::size_t most =
      options.top_k == 0 ? tokens.size() : std::min(options.top_k, tokens.size());
  if (most < tokens.size() || options.top_p < 1) {
    std::partial_sort(tokens.begin(), tokens.begin() + static_cast<std::ptrdiff_t>(most),
                      tokens.end(), [&](std::size_t left, std::size_t right) {
                        return std::pair(-logits[left], left) < std::pair(-logits[right], right);
                      });
    tokens.resize(most);
  }
  std::vector<double> bounds;
  bounds.reserve(tokens.size());
  double total = 0;
  for (const std::size_t token : tokens) {
    bounds.push_back(total += detail::portable::exp((logits[token] - top) / options.temperature));
  }
  const auto last = options.top_p < 1
                        ? std::lower_bound(bounds.begin(), bounds.end() - 1, options.top_p * total)
                        : bounds.end() - 1;
  const auto drawn = std::upper_bound(bounds.begin(), last, chance * *last);
  return static_cast<std::int32_t>(tokens[static_cast<std::size_t>(drawn - bounds.begin())]);
}

}  // namespace lockstep::detail
