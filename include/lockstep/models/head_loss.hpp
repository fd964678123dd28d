#pragma once

// A language model's output layer together with its cross-entropy. The logits, tokens times
// vocabulary, would be the largest tensor of a step, so they exist for one block of tokens at a
// time. If one block holds them all, forward leaves their gradient for backward; otherwise backward
// computes each block again. A frozen head needs neither: forward takes each block's gradient on to
// the input, and keeps only that.
//
// The result is the mean loss or each token's log-probability. The mean is not formed from those:
// its backward pass has one factor, which the GEMMs apply for free, while a factor for each token
// takes another pass over the logits, and rounds differently.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "lockstep/nn/token_rows.hpp"

namespace lockstep::detail {

enum class HeadOutput : std::uint8_t { mean_loss, log_probs };

/// Bounds the logits; see soft_cap.hpp. A model that has none does not compile it.
struct SoftCap {
  double limit = 0;
  /// Caps `count` logits in place, and writes their slopes.
  void (*apply)(double limit, DType, std::size_t count, void* logits, void* slopes) = nullptr;

  Tensor operator()(const Tensor& logits) const;
};

struct HeadShape {
  std::size_t tokens = 0;
  std::size_t width = 0;
  std::size_t vocabulary = 0;
  std::size_t most_tokens = std::numeric_limits<std::size_t>::max();  ///< In a block.

  /// Rows of logits start on cache lines.
  constexpr std::size_t stride() const {
    return round_up(std::max<std::size_t>(vocabulary, 1), 16);
  }

  /// Each further block is another pass over the weight, so the logits may take twice the weight's
  /// bytes, within 32 to 256 MiB.
  template <class T>
  constexpr std::size_t block_tokens() const {
    const std::size_t bytes = std::clamp(2 * width * vocabulary * sizeof(T), std::size_t{32} << 20U,
                                         std::size_t{256} << 20U);
    const std::size_t most =
        std::clamp<std::size_t>(bytes / (stride() * sizeof(T)), 1, most_tokens);
    return tokens == 0 ? 1 : ceil_div(tokens, ceil_div(tokens, most));
  }

  /// The elements that forward can keep for backward: 0 if there are several blocks.
  template <class T>
  constexpr std::size_t kept_size() const {
    return block_tokens<T>() == tokens ? tokens * stride() : 0;
  }
};

/// `cross_entropy(head(x), targets)` or the targets' log-probabilities, with the logits of one
/// block of tokens at a time. Rows whose target is ignored get no logits. A block has at most
/// `most_tokens`.
Tensor head_loss(const Tensor& x, const LinearOperands& head, const Tensor& targets,
                 std::size_t most_tokens = never, const TokenRows& trained_rows = {},
                 HeadOutput output = HeadOutput::mean_loss, const SoftCap& cap = {});

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/head_loss.ipp"
#endif
