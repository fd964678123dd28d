#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "lockstep/models/language_model.hpp"

namespace lockstep {

/// What a model has read, kept from one call of `generate` to the next. Of a prompt that starts
/// in the same way, as the next turn of a chat does, only the rest is read. It serves one model,
/// whose weights must not change.
struct PromptCache {
  std::vector<std::int32_t> ids{};
  KeyValueCache keys_and_values{};
};

struct SamplingOptions {
  std::size_t tokens = 200;  ///< The most to generate.
  double temperature = 1;    ///< 0 always takes the likeliest token.
  std::size_t top_k = 0;     ///< Draws from this many of the likeliest tokens; 0 means all.
  std::uint64_t seed = 0;
  std::optional<std::int32_t> stop_token{};      ///< Ends the text, and is not part of it.
  std::function<void(std::int32_t)> on_token{};  ///< Gets each token as it is drawn.
  /// Of those left by `top_k`, draws from the fewest likeliest whose chances add up to this.
  double top_p = 1;
  std::vector<std::int32_t> stop_tokens{};  ///< More tokens that act as `stop_token` does.
  PromptCache* cache = nullptr;
};

/// How `generate_batch` treats its prompts. The two limits never change an answer.
struct BatchOptions {
  std::size_t sequences = 128;  ///< The most that a rank continues at once.
  /// The most tokens whose keys and values a rank holds, unless one sequence alone needs more.
  std::size_t cache_tokens = 16384;
  /// Given a prompt's index and its answer so far, says whether to end it there.
  std::function<bool(std::size_t, std::span<const std::int32_t>)> is_complete{};
  /// Told after each pass how many prompts are answered.
  std::function<void(std::size_t)> on_progress{};
  /// Asked after each pass. If it is true on any rank, all give up and return no answers.
  std::function<bool()> should_stop{};
  /// Draws also follow from a prompt's index, so equal prompts get answers of their own.
  bool vary = false;
  /// Gets the log-probability of each token of each answer, at a temperature of 1. They have the
  /// bits that `LanguageModel::log_probs` gives for the whole text.
  std::vector<std::vector<double>>* log_probs = nullptr;
};

namespace detail {

/// The token that `chance`, in [0, 1), draws. Of equally likely tokens, the lower counts as
/// likelier.
std::int32_t draw_token(std::span<const float> logits, const SamplingOptions& options,
                        double chance);
std::int32_t draw_token(std::span<const double> logits, const SamplingOptions& options,
                        double chance);

}  // namespace detail

/// Continues `prompt` in eval mode, and returns the new tokens. Of a long prompt, the model reads
/// as much of the end as it has positions. When those are full, it goes on from the latest three
/// quarters of them, so that it need not read the whole window again for every token.
std::vector<std::int32_t> generate(LanguageModel& model, std::span<const std::int32_t> prompt,
                                   const SamplingOptions& options = {});

/// What `generate` gives for each of the `prompts`, but faster. Prompts that start alike share
/// that work, and a new one starts whenever an answer ends. Draws follow from the seed and the
/// prompt, so equal prompts get equal answers unless they `vary`. `on_token` is only for a single
/// prompt.
std::vector<std::vector<std::int32_t>> generate_batch(
    LanguageModel& model, std::span<const std::vector<std::int32_t>> prompts,
    const SamplingOptions& options = {}, const BatchOptions& batching = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/sampling.ipp"
#endif
