#pragma once

// A language model's output layer together with its cross-entropy. The logits, tokens times
// vocabulary, would be the largest tensor of a step, so they exist for one block of tokens at a
// time. If one block holds them all, forward leaves their gradient for backward; otherwise backward
// computes each block again. A frozen head needs neither: forward takes each block's gradient on to
// the input, and keeps only that.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "lockstep/autograd/ops.hpp"
#include "lockstep/kernels/fold.hpp"
#include "lockstep/models/token_row_ops.hpp"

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

struct HeadLoss {
  HeadShape shape;
  Affine map;
  Tensor input;    ///< [tokens, width]
  Tensor targets;  ///< int32 [tokens]
  Tensor kept;     ///< The logits' gradient. Undefined with several blocks, or with no backward.
  TokenLogits trained{};  ///< Only a frozen head has any.

  /// Returns the loss summed over the tokens that are not ignored.
  template <class T>
  double forward() const {
    const Scratch<T> scratch(scratch_size<T>());
    T* const logits = kept.defined() ? write<T>(kept) : scratch.data();
    double loss = 0;
    for_each_window({0, shape.tokens}, shape.block_tokens<T>(), [&](Range tokens) {
      loss += block_loss(map_of(tokens), tokens, logits, kept.defined());
    });
    return loss;
  }

  /// As `forward`, for a frozen head. Writes the summed loss's gradient with respect to the input,
  /// and to the logits in `trained`.
  template <class T>
  double forward_and_back(T* input_grad, const Tensor& trained_grad) const {
    const Scratch<T> logits(scratch_size<T>());
    double loss = 0;
    for_each_window({0, shape.tokens}, shape.block_tokens<T>(), [&](Range tokens) {
      loss += block_loss(map, tokens, logits.data(), true);
      trained.take<T>(tokens, {logits.data(), shape.stride()}, trained_grad);
      map.frozen_backward<T>(tokens.size(), {logits.data(), shape.stride()},
                             input_grad + tokens.begin * shape.width);
    });
    return loss;
  }

  /// Hands over the gradients of `scale` times the summed loss.
  template <class T>
  void backward(T scale, Gradients& inputs) const {
    const GradientOut<T> input_grad = gradient_out<T>(inputs, Affine::first_input);
    const Scratch<T> again(scratch_size<T>());
    const Strided<const T> logits_grad{kept.defined() ? read<T>(kept) : again.data(),
                                       shape.stride()};
    if (shape.tokens == 0) {
      map.backward<T>(0, logits_grad, nullptr, {}, inputs, scale);
    }
    for_each_window({0, shape.tokens}, shape.block_tokens<T>(), [&](Range tokens) {
      const std::size_t first = tokens.begin * shape.width;
      const Affine block = map_of(tokens);
      if (!kept.defined()) {
        block_loss(block, tokens, again.data(), true);
      }
      block.backward<T>(
          tokens.size(), logits_grad, read<T>(input) + first,
          {input_grad.wanted() ? input_grad.data + first : nullptr, input_grad.accumulate}, inputs,
          scale);
    });
  }

 private:
  Affine map_of(Range tokens) const { return kept.defined() ? map : map.for_block(tokens); }

  template <class T>
  std::size_t scratch_size() const {
    return kept.defined() ? 0 : shape.block_tokens<T>() * shape.stride();
  }

  /// Returns the summed loss of `tokens`, and leaves its gradient in `logits` if asked to.
  template <class T>
  double block_loss(const Affine& head, Range tokens, T* logits, bool with_gradient) const {
    head.forward<T>(tokens.size(), read<T>(input) + tokens.begin * shape.width,
                    {logits, shape.stride()});
    trained.put<T>(tokens, {logits, shape.stride()});
    return cross_entropy_rows<T>(
        shape.vocabulary, {logits, shape.stride()},
        targets.values<std::int32_t>().subspan(tokens.begin, tokens.size()), ignored_index,
        {with_gradient ? logits : nullptr, shape.stride()});
  }
};

/// `share` of the summed loss of a head that is frozen and has no adapter, where `x` or the logits
/// of its trained rows need a gradient.
inline Tensor frozen_head_loss(const HeadLoss& loss, const Tensor& x, double share) {
  const Tensor& trained = loss.trained.values;
  const std::array unscaled{empty_like(x), trained.defined() ? empty_like(trained) : Tensor()};
  const double total = dispatch(x.dtype(), [&]<class T>(T) {
    return loss.forward_and_back<T>(write<T>(unscaled[0]), unscaled[1]);
  });
  return record(Tensor::full({}, total * share, x.dtype()), {x, trained},
                [unscaled, share](const Tensor& gradient, Gradients& inputs) {
                  for (std::size_t input = 0; input < unscaled.size(); ++input) {
                    if (inputs.wanted(input)) {
                      const Tensor scaled = empty_like(unscaled[input]);
                      scale_values(Access::bytes(unscaled[input]), scaled.dtype(),
                                   gradient.item() * share, Access::bytes(scaled), scaled.dtype(),
                                   scaled.numel());
                      inputs.add(input, scaled);
                    }
                  }
                });
}

/// `cross_entropy(head(x), targets)`, with the logits of one block of tokens at a time. Rows whose
/// target is ignored get no logits. A block has at most `most_tokens`.
inline Tensor head_loss(const Tensor& x, const LinearOperands& head, const Tensor& targets,
                        std::size_t most_tokens = never, const TokenRows& trained_rows = {}) {
  if (head.bias.defined()) {
    fail("loss: the head of a LanguageModel must have no bias");
  }
  const Affine map("loss", x, head);
  const bool frozen = !head.weight.requires_grad() && !head.adapter.defined();
  if (frozen) {  // A further block costs no recomputation, so about 64 MiB of logits will do.
    most_tokens = std::min(
        most_tokens, std::max<std::size_t>((std::size_t{1} << 24U) / (map.outputs() + 1), 128));
  }
  const HeadShape shape{.tokens = row_count("loss", x),
                        .width = x.size(-1),
                        .vocabulary = map.outputs(),
                        .most_tokens = most_tokens};
  const Targets checked("loss", x, targets, shape.vocabulary, ignored_index);
  std::vector<std::int32_t> rows;
  std::vector<std::int32_t> counted;
  const auto all = checked.classes.values<std::int32_t>();
  for (std::size_t row = 0; row < all.size(); ++row) {
    if (all[row] != ignored_index) {
      rows.push_back(static_cast<std::int32_t>(row));
      counted.push_back(all[row]);
    }
  }
  // Gathering the rows copies them, which would cost more memory than a few logits save.
  if (rows.size() < all.size() &&
      (all.size() - rows.size()) * shape.vocabulary >= all.size() * shape.width) {
    const Tensor chosen =
        embedding(Tensor({rows.size()}, rows), reshape(x, {all.size(), shape.width}));
    // Fewer rows must not mean a larger block than a plan for all of them allows.
    const std::size_t block =
        dispatch(x.dtype(), [&]<class T>(T) { return shape.block_tokens<T>(); });
    return head_loss(chosen, head, Tensor({rows.size()}, counted), block, trained_rows);
  }
  const std::vector<Tensor> inputs = head.followed_by({x});
  const TokenLogits trained = TokenLogits::of(x, trained_rows);
  if (frozen && will_record({x, trained.values})) {
    return frozen_head_loss({shape, map, x.detach(), checked.classes, {}, trained}, x,
                            checked.share);
  }
  if (!trained_rows.empty() && will_record(inputs)) {
    fail("loss: a head with rows that are trained apart must itself stay frozen");
  }
  const std::size_t size = dispatch(x.dtype(), [&]<class T>(T) { return shape.kept_size<T>(); });
  const HeadLoss loss{
      shape,
      map,
      x.detach(),
      checked.classes,
      size != 0 && will_record(inputs) ? Tensor::empty({size}, x.dtype()) : Tensor(),
      trained};
  const double total = dispatch(x.dtype(), [&]<class T>(T) { return loss.forward<T>(); });
  return record(Tensor::full({}, total * checked.share, x.dtype()), inputs,
                [loss, share = checked.share](const Tensor& gradient, Gradients& gradients) {
                  dispatch(gradient.dtype(), [&]<class T>(T) {
                    loss.backward(static_cast<T>(gradient.item() * share), gradients);
                  });
                });
}

}  // namespace lockstep::detail
