#pragma once

#include <array>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/fold.hpp"
#include "lockstep/kernels/softmax.hpp"
#include "lockstep/models/head_loss.hpp"
#include "lockstep/models/token_row_ops.hpp"

namespace lockstep::detail {

/// Row t of `values` is the gradient of token t's loss. A log-probability is minus that loss, so
/// this multiplies the row by -upstream[t].
template <class T>
void weigh_rows(std::size_t rows, std::size_t width, Strided<T> values, const T* upstream) {
  for (std::size_t row = 0; row < rows && !dry_run(); ++row) {
    scale_values(values.row(row), dtype_of<T>, -upstream[row], values.row(row), dtype_of<T>, width);
  }
}

LOCKSTEP_INLINE Tensor SoftCap::operator()(const Tensor& logits) const {
  if (apply == nullptr) {
    return logits;
  }
  const Tensor capped = logits.detach().copy();
  const Tensor slopes = empty_like(logits);
  if (!dry_run()) {
    apply(limit, capped.dtype(), capped.numel(), Access::bytes(capped), Access::bytes(slopes));
  }
  return record(capped, {logits},
                [slopes](const Tensor& gradient, Gradients& to) { to.add(0, gradient * slopes); });
}

struct HeadLoss {
  HeadShape shape;
  Affine map;
  Tensor input;    ///< [tokens, width]
  Tensor targets;  ///< int32 [tokens]
  Tensor kept;     ///< The logits' gradient. Undefined with several blocks, or with no backward.
  TokenLogits trained{};  ///< Only a frozen head has any.
  SoftCap cap{};

  /// Returns the loss summed over the tokens that are not ignored. Writes each token's
  /// log-probability to `log_probs`, unless that is null.
  template <class T>
  double forward(T* log_probs) const {
    const Scratch<T> scratch(scratch_size<T>());
    T* const logits = kept.defined() ? write<T>(kept) : scratch.data();
    double loss = 0;
    for_each_window({0, shape.tokens}, shape.block_tokens<T>(), [&](Range tokens) {
      loss += block_loss(map_of(tokens), tokens, logits, kept.defined(), log_probs);
    });
    return loss;
  }

  /// As `forward`, for a frozen head. Writes the summed loss's gradient with respect to the input,
  /// and to the logits in `trained`.
  template <class T>
  double forward_and_back(T* input_grad, const Tensor& trained_grad, T* log_probs) const {
    const Scratch<T> logits(scratch_size<T>());
    double loss = 0;
    for_each_window({0, shape.tokens}, shape.block_tokens<T>(), [&](Range tokens) {
      loss += block_loss(map, tokens, logits.data(), true, log_probs);
      trained.take<T>(tokens, {logits.data(), shape.stride()}, trained_grad);
      map.frozen_backward<T>(tokens.size(), {logits.data(), shape.stride()},
                             input_grad + tokens.begin * shape.width);
    });
    return loss;
  }

  /// Hands over the gradients of `scale` times the summed loss, or else those of the
  /// log-probabilities, if their `upstream` gradient is given and `scale` is 1.
  template <class T>
  void backward(T scale, const T* upstream, Gradients& inputs) const {
    const GradientOut<T> input_grad = gradient_out<T>(inputs, Affine::first_input);
    const Scratch<T> again(scratch_size<T>());
    T* const logits = kept.defined() ? write<T>(kept) : again.data();
    const Strided<const T> logits_grad{logits, shape.stride()};
    if (shape.tokens == 0) {
      map.backward<T>(0, logits_grad, nullptr, {}, inputs, scale);
    }
    for_each_window({0, shape.tokens}, shape.block_tokens<T>(), [&](Range tokens) {
      const std::size_t first = tokens.begin * shape.width;
      const Affine block = map_of(tokens);
      if (!kept.defined()) {
        block_loss<T>(block, tokens, logits, true, nullptr);
      }
      if (upstream != nullptr) {
        weigh_rows<T>(tokens.size(), shape.vocabulary, {logits, shape.stride()},
                      upstream + tokens.begin);
      }
      block.backward<T>(
          tokens.size(), logits_grad, read<T>(input) + first,
          {input_grad.wanted() ? input_grad.data + first : nullptr, input_grad.accumulate}, inputs,
          scale);
    });
  }

 private:
  Affine map_of(Range tokens) const { return kept.defined() ? map : map.for_block(tokens); }

  /// Gives `visit` the offset of each row, if there is a cap.
  void each_capped_row(std::size_t rows, FunctionRef<std::size_t> visit) const {
    if (cap.apply != nullptr) {
      parallel_for({"soft cap", rows, 4 * rows * shape.vocabulary},
                   [&](PoolTask task) { visit(task.index * shape.stride()); });
    }
  }

  template <class T>
  std::size_t scratch_size() const {
    return kept.defined() ? 0 : shape.block_tokens<T>() * shape.stride();
  }

  /// Returns the summed loss of `tokens`, and leaves its gradient in `logits` if asked to.
  template <class T>
  double block_loss(const Affine& head, Range tokens, T* logits, bool with_gradient,
                    T* log_probs) const {
    head.forward<T>(tokens.size(), read<T>(input) + tokens.begin * shape.width,
                    {logits, shape.stride()});
    trained.put<T>(tokens, {logits, shape.stride()});
    std::vector<double> each(log_probs != nullptr ? tokens.size() : 0);
    // A cap's slopes must outlast the logits, so it takes a few rows at a time.
    const std::size_t together = cap.apply != nullptr ? 16 : tokens.size();
    const Scratch<T> slopes(cap.apply != nullptr ? together * shape.stride() : 0);
    double total = 0;
    for_each_window({0, tokens.size()}, together, [&](Range rows) {
      T* const some = dry_run() ? logits : logits + rows.begin * shape.stride();
      each_capped_row(rows.size(), [&](std::size_t at) {
        cap.apply(cap.limit, dtype_of<T>, shape.vocabulary, some + at, slopes.data() + at);
      });
      total += cross_entropy_rows<T>(
          shape.vocabulary, {some, shape.stride()},
          targets.values<std::int32_t>().subspan(tokens.begin + rows.begin, rows.size()),
          ignored_index, {with_gradient ? some : nullptr, shape.stride()},
          each.empty() ? nullptr : each.data() + rows.begin);
      each_capped_row(with_gradient ? rows.size() : 0, [&](std::size_t at) {
        kernels<T>().combine(Arithmetic::multiply, shape.vocabulary, {some + at},
                             {slopes.data() + at}, some + at);
      });
    });
    for (std::size_t row = 0; row < each.size() && !dry_run(); ++row) {
      log_probs[tokens.begin + row] = static_cast<T>(0 - each[row]);  // Never -0.
    }
    return total;
  }
};

/// For a head that is frozen and has no adapter, where `x` or the logits of its trained rows need a
/// gradient. Returns `log_probs`, filled in, or if that is undefined `share` of the summed loss.
inline Tensor frozen_head_loss(const HeadLoss& loss, const Tensor& x, double share,
                               const Tensor& log_probs) {
  const Tensor& trained = loss.trained.values;
  const std::array unscaled{empty_like(x), trained.defined() ? empty_like(trained) : Tensor()};
  const double total = dispatch(x.dtype(), [&]<class T>(T) {
    return loss.forward_and_back<T>(write<T>(unscaled[0]), unscaled[1], write<T>(log_probs));
  });
  const bool each = log_probs.defined();
  const auto scaled = [each, share](const Tensor& slopes, const Tensor& gradient) {
    Tensor result = each ? slopes : empty_like(slopes);
    if (each) {
      dispatch(result.dtype(), [&]<class T>(T) {
        weigh_rows<T>(gradient.numel(), result.size(-1), {write<T>(result), result.size(-1)},
                      read<T>(gradient));
      });
    } else {
      scale_values(Access::bytes(slopes), result.dtype(), gradient.item() * share,
                   Access::bytes(result), result.dtype(), result.numel());
    }
    return result;
  };
  return record(each ? log_probs : Tensor::full({}, total * share, x.dtype()), {x, trained},
                [unscaled, scaled](const Tensor& gradient, Gradients& inputs) {
                  for (std::size_t input = 0; input < unscaled.size(); ++input) {
                    if (inputs.wanted(input)) {
                      inputs.add(input, scaled(unscaled[input], gradient));
                    }
                  }
                });
}

/// `values`, [rows], at the flat places `rows` of a tensor of `shape` that is otherwise 0.
inline Tensor spread_rows(const Tensor& values, const std::vector<std::int32_t>& rows,
                          const Shape& shape, std::size_t count) {
  std::vector<std::int64_t> places(count, 0);
  for (std::size_t index = 0; index < rows.size(); ++index) {
    places[static_cast<std::size_t>(rows[index])] = static_cast<std::int64_t>(index) + 1;
  }
  const Tensor table = lockstep::concat({Tensor::zeros({1}, values.dtype()), values});
  return reshape(embedding(Tensor({count}, places), reshape(table, {table.numel(), 1})), shape);
}

LOCKSTEP_INLINE Tensor head_loss(const Tensor& x, const LinearOperands& head, const Tensor& targets,
                                 std::size_t most_tokens, const TokenRows& trained_rows,
                                 HeadOutput output, const SoftCap& cap) {
  const bool each = output == HeadOutput::log_probs;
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
    // Keep the block size of the full batch, which is what the plan has counted.
    const std::size_t block =
        dispatch(x.dtype(), [&]<class T>(T) { return shape.block_tokens<T>(); });
    const Tensor result =
        head_loss(chosen, head, Tensor({rows.size()}, counted), block, trained_rows, output, cap);
    return each ? spread_rows(result, rows, targets.shape(), all.size()) : result;
  }
  const std::vector<Tensor> inputs = head.followed_by({x});
  const TokenLogits trained = TokenLogits::of(x, trained_rows);
  const Tensor log_probs = each ? Tensor::empty(targets.shape(), x.dtype()) : Tensor();
  if (frozen && will_record({x, trained.values})) {
    return frozen_head_loss({shape, map, x.detach(), checked.classes, {}, trained, cap}, x,
                            checked.share, log_probs);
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
      trained,
      cap};
  const double total =
      dispatch(x.dtype(), [&]<class T>(T) { return loss.forward<T>(write<T>(log_probs)); });
  return record(each ? log_probs : Tensor::full({}, total * checked.share, x.dtype()), inputs,
                [loss, each, share = checked.share](const Tensor& gradient, Gradients& gradients) {
                  dispatch(gradient.dtype(), [&]<class T>(T) {
                    loss.backward<T>(each ? 1 : static_cast<T>(gradient.item() * share),
                                     each ? read<T>(gradient) : nullptr, gradients);
                  });
                });
}

}  // namespace lockstep::detail
