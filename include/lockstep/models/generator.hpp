#pragma once

// Continuous batching. Each pass reads the newest token of every running sequence, and as many new
// prompts as there is room for. Prompts start in sorted order, which walks their prefix tree depth
// first, so each shares all that it can with the one before it. No kernel lets a token's result
// depend on its neighbours, so none of this scheduling changes a bit.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "lockstep/models/sampling.hpp"

namespace lockstep::detail {

/// The model must be in eval mode, and all the arguments must outlive this.
class Generator {
 public:
  using Ids = std::vector<std::int32_t>;

  /// A longer pass is no faster for each token, and takes more memory.
  static constexpr std::size_t pass_tokens = 512;

  /// It answers the prompts of one `part`, when they are dealt into `parts`.
  Generator(LanguageModel& model, std::span<const Ids> prompts, const SamplingOptions& options,
            const BatchOptions& batching, std::size_t part = 0, std::size_t parts = 1);

  std::size_t unanswered() const { return waiting_.size() + running_.size(); }

  /// One pass through the model. Some prompt must be unanswered.
  void step();

  /// An answer for each prompt, which is empty for those of other parts.
  std::vector<Ids> finish() &&;

 private:
  /// A prompt starts only if the cache has room for every running sequence to grow by this much.
  static constexpr std::size_t headroom = 16;

  struct Sequence {
    std::size_t prompt;
    Random chances;
    Ids window;                    ///< As much of the end of its text as the model sees.
    KeyValueCache::Slots slots{};  ///< Of the start of `window`, as far as that has been read.

    std::size_t unread() const { return window.size() - slots.size(); }
  };

  KeyValueCache& cache() { return latest_.keys_and_values; }

  /// Sends the newest sequences back to wait, until the others fit. They will be read again.
  void make_room();
  bool start_next();

  /// Keeps what has been read of it for the next prompt to share, even after it ends.
  void remember(const Sequence& sequence);

  /// A token for each running sequence that has been read to its end.
  Ids draw(const Tensor& logits) const;

  /// Of those tokens, as training computes them. Empty unless they are wanted.
  std::vector<double> log_probs_of(const Tensor& logits, const Ids& tokens) const;

  /// Returns whether the sequence goes on.
  bool append(Sequence& sequence, std::int32_t token);

  LanguageModel& model_;
  const SamplingOptions& options_;
  const BatchOptions& batching_;
  std::vector<Ids> answers_;
  std::deque<Sequence> waiting_;
  std::vector<Sequence> running_;  // Oldest first.
  std::size_t newest_ = 0;         // The prompt that started last.
  PromptCache latest_;             // Its cache holds the running sequences too.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/generator.ipp"
#endif
