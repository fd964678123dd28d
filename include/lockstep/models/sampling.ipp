#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/math.hpp"
#include "lockstep/models/config_check.hpp"
#include "lockstep/models/sampling.hpp"
#include "lockstep/nn/evaluating.hpp"

namespace lockstep {

namespace detail {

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

}  // namespace detail

LOCKSTEP_INLINE std::vector<std::int32_t> generate(LanguageModel& model,
                                                   std::span<const std::int32_t> prompt,
                                                   const SamplingOptions& options) {
  if (prompt.empty()) {
    detail::fail("generate: the prompt needs at least one token");
  }
  detail::ConfigCheck{"generate"}.at_least("temperature", options.temperature, 0);
  detail::ConfigCheck{"generate"}.probability("top_p", options.top_p);
  const detail::Evaluating evaluating(model);
  const Random random = Random(options.seed).fork(detail::Purpose::sampling);
  const std::size_t positions = model.positions();
  std::vector<std::int32_t> text(prompt.begin(), prompt.end());
  const auto last = [&](std::size_t count) {
    return std::vector(text.end() - static_cast<std::ptrdiff_t>(count), text.end());
  };
  PromptCache kept = options.cache != nullptr ? std::exchange(*options.cache, {}) : PromptCache();
  KeyValueCache& cache = kept.keys_and_values;
  // The last token is always read, since its logits are not kept.
  kept.ids.erase(
      std::mismatch(kept.ids.begin(), kept.ids.end(), text.begin(), text.end() - 1).first,
      kept.ids.end());
  cache.truncate(kept.ids.size());
  if (kept.ids.empty() || text.size() > positions) {
    kept = {};
  }
  std::size_t unread = std::min(text.size(), positions) - cache.size();
  for (std::size_t index = 0; index < options.tokens; ++index, unread = 1) {
    if (cache.size() == positions) {
      cache.clear();
      unread = positions - positions / 4;
    }
    const Tensor logits = model.next_logits(Tensor({1, unread}, last(unread)), cache);
    const std::int32_t token =
        detail::draw_token(logits.to_vector(), options, random.uniform(index));
    if (options.cache != nullptr) {
      kept.ids = last(cache.size());
    }
    if (token == options.stop_token ||
        std::count(options.stop_tokens.begin(), options.stop_tokens.end(), token) > 0) {
      break;
    }
    text.push_back(token);
    if (options.on_token) {
      options.on_token(token);
    }
  }
  if (options.cache != nullptr) {
    *options.cache = std::move(kept);
  }
  return last(text.size() - prompt.size());
}

}  // namespace lockstep
