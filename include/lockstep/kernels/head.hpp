#pragma once

// A language model's output layer together with its cross-entropy. The logits, tokens times
// vocabulary, would be the largest tensor of a step, so they exist for one block of tokens at a
// time. If one block holds them all, forward leaves their gradient for backward; otherwise backward
// computes each block again.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <span>

#include "lockstep/core/range.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/kernels/gemm.hpp"
#include "lockstep/kernels/matrix.hpp"
#include "lockstep/kernels/softmax.hpp"

namespace lockstep::detail {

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

template <class T>
struct HeadLoss {
  HeadShape shape{};
  const T* input = nullptr;               ///< [tokens, width]
  const T* weight = nullptr;              ///< [vocabulary, width]
  const std::int32_t* targets = nullptr;  ///< [tokens]
  std::int64_t ignored = -100;
  T* kept = nullptr;  ///< Room for `kept_size` elements. Null if that is 0, or with no backward.
};

/// Returns the summed loss of `tokens`, and leaves its gradient in `logits` if asked to.
template <class T>
double head_block(const HeadLoss<T>& head, Range tokens, T* logits, bool with_gradient) {
  const HeadShape& shape = head.shape;
  gemm<T>({.m = tokens.size(),
           .n = shape.vocabulary,
           .k = shape.width,
           .a = {head.input + tokens.begin * shape.width, shape.width},
           .b = {head.weight, shape.width, true},
           .c = {logits, shape.stride()}});
  return cross_entropy_rows<T>(shape.vocabulary, {logits, shape.stride()},
                               {head.targets + tokens.begin, tokens.size()}, head.ignored,
                               {with_gradient ? logits : nullptr, shape.stride()});
}

/// Returns the loss summed over the tokens that are not ignored.
template <class T>
double head_forward(const HeadLoss<T>& head) {
  const HeadShape& shape = head.shape;
  if (head.kept != nullptr) {
    return head_block(head, {0, shape.tokens}, head.kept, true);
  }
  const Scratch<T> logits(shape.block_tokens<T>() * shape.stride());
  double loss = 0;
  for_each_window({0, shape.tokens}, shape.block_tokens<T>(),
                  [&](Range tokens) { loss += head_block(head, tokens, logits.data(), false); });
  return loss;
}

/// The gradients of `scale` times the summed loss.
template <class T>
void head_backward(const HeadLoss<T>& head, T scale, GradientOut<T> input_grad,
                   GradientOut<T> weight_grad) {
  const HeadShape& shape = head.shape;
  if (shape.tokens == 0) {
    weight_grad.start(shape.vocabulary * shape.width);
    return;
  }
  const Scratch<T> again(head.kept != nullptr ? 0 : shape.block_tokens<T>() * shape.stride());
  T* const logits_grad = head.kept != nullptr ? head.kept : again.data();
  for_each_window({0, shape.tokens}, shape.block_tokens<T>(), [&](Range tokens) {
    if (head.kept == nullptr) {
      head_block(head, tokens, logits_grad, true);
    }
    if (input_grad.wanted()) {
      gemm<T>({.m = tokens.size(),
               .n = shape.width,
               .k = shape.vocabulary,
               .a = {logits_grad, shape.stride()},
               .b = {head.weight, shape.width},
               .c = {input_grad.data + tokens.begin * shape.width, shape.width},
               .accumulate = input_grad.accumulate,
               .scale = scale});
    }
    if (weight_grad.wanted()) {
      gemm<T>({.m = shape.vocabulary,
               .n = shape.width,
               .k = tokens.size(),
               .a = {logits_grad, shape.stride(), true},
               .b = {head.input + tokens.begin * shape.width, shape.width},
               .c = {weight_grad.data, shape.width},
               .accumulate = weight_grad.accumulate || tokens.begin != 0,
               .scale = scale});
    }
  });
}

}  // namespace lockstep::detail
