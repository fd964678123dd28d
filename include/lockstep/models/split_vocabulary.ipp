#pragma once

#include <algorithm>
#include <cstdint>
#include <span>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/split_vocabulary.hpp"
#include "lockstep/models/token_row_ops.hpp"

namespace lockstep::detail {

/// Some tokens as one slice sees them. Those that it lacks stand as its first, with a mask of 0.
struct TokensInSlice {
  std::vector<std::int64_t> ids;
  std::vector<float> mask;

  TokensInSlice(std::span<const std::int32_t> tokens, Range held) {
    for (const std::int32_t token : tokens) {
      const std::size_t id = static_cast<std::size_t>(token) - held.begin;
      ids.push_back(id < held.size() ? static_cast<std::int64_t>(id) : 0);
      mask.push_back(id < held.size() ? 1 : 0);
    }
  }

  /// For `pick`, [tokens, 1]: where each token is in its own row of `width` scores.
  Tensor places(std::size_t width) const {
    std::vector<std::int64_t> flat = ids;
    for (std::size_t row = 0; row < flat.size(); ++row) {
      flat[row] += static_cast<std::int64_t>(row * width);
    }
    return {{flat.size(), 1}, flat};
  }

  /// Zeroes the rows of `x`, [tokens, n], of the tokens that the slice lacks.
  Tensor masked(const Tensor& x) const {
    return x * Tensor({mask.size(), 1}, mask).copy(x.dtype());
  }
};

LOCKSTEP_INLINE Tensor TokenTable::forward(const Tensor& ids) {
  if (slices_.empty()) {
    const Tensor rows = embedding(ids, weight, padding_);
    return trained_rows.empty() ? rows : with_token_rows(rows, ids, trained_rows, padding_);
  }
  const Tensor tokens = checked_indices("embedding", "token", ids, vocabulary_);
  const Tensor rows = parallel_.sum({}, [&](std::size_t slice, const std::vector<Tensor>&) {
    const Range held = chunk_at(vocabulary_, slices_.size(), slice);
    const TokensInSlice seen(tokens.values<std::int32_t>(), held);
    return seen.masked(embedding(Tensor({seen.ids.size()}, seen.ids), slices_[slice]->weight,
                                 padding_ ? std::optional(*padding_ - held.begin) : std::nullopt));
  });
  Shape shape = ids.shape();
  shape.push_back(rows.size(1));
  return reshape(rows, shape);
}

LOCKSTEP_INLINE void TokenTable::split(const TensorParallel& parallel,
                                       const LinearSlices* tied_head) {
  parallel_ = parallel;
  for (std::size_t index = 0; index < parallel.slices(); ++index) {
    const Override same_counters(context().random, context().random);
    slices_.push_back(&add_module<Embedding>(slice_name(index), 1, 1));
    slices_.back()->weight =
        tied_head != nullptr
            ? (*tied_head)[index].weight
            : slice_parameter(weight, 0, index, parallel.slices(), parallel.sharers());
  }
  weight = Parameter();
}

/// For each row of `x`, [tokens, 2]: the log of the sum of exp(logits) in this slice, and the loss
/// of choosing the target among this slice's tokens, or 0 if it is not one of them.
inline Tensor slice_scores(Linear& head, const Tensor& x, const TokensInSlice& targets) {
  const Tensor logits = head(x);
  const Tensor places = targets.places(logits.size(1));
  const Tensor loss = pick(log_softmax(logits), places) * -1;
  const Tensor log_total = pick(logits, places) + loss;
  return lockstep::concat({log_total, targets.masked(loss)}, 1);
}

LOCKSTEP_INLINE Tensor split_head_loss(const TensorParallel& parallel, const LinearSlices& head,
                                       std::size_t vocabulary, const Tensor& hidden,
                                       const Tensor& targets, HeadOutput output) {
  constexpr std::size_t most_logits = std::size_t{4} << 20U;
  const Targets checked("loss", hidden, targets, vocabulary, ignored_index);
  const auto classes = checked.classes.values<std::int32_t>();
  const std::size_t tokens = classes.size();
  const std::vector<Range> held = chunk_bounds(vocabulary, parallel.slices());
  const auto scores_of = [&](std::size_t index, const std::vector<Tensor>& x) {
    std::vector<Tensor> blocks;
    for_each_window(
        {0, tokens}, std::max<std::size_t>(most_logits / held[0].size(), 1), [&](Range rows) {
          blocks.push_back(recompute(
              [layer = &head[index], block = slice(x[0], 0, rows.begin, rows.end),
               seen = TokensInSlice(classes.subspan(rows.begin, rows.size()), held[index])] {
                return slice_scores(*layer, block, seen);
              }));
        });
    return lockstep::concat(blocks);
  };
  const Tensor joined =
      parallel.join(2 * held.size(), {reshape(hidden, {tokens, hidden.size(-1)})}, scores_of);
  const Tensor scores = reshape(joined, {tokens, held.size(), 2});

  std::vector<std::int32_t> target_slices(classes.begin(), classes.end());
  for (std::int32_t& target : target_slices) {
    const auto holds = [&](Range run) { return static_cast<std::size_t>(target) < run.end; };
    if (target != ignored_index) {
      target =
          static_cast<std::int32_t>(std::find_if(held.begin(), held.end(), holds) - held.begin());
    }
  }
  const Tensor log_totals = flatten(slice(scores, 2, 0, 1), 1);
  if (output == HeadOutput::log_probs) {
    const TokensInSlice chosen(target_slices, {0, held.size()});  // Masks the ignored ones.
    const Tensor of_slice =
        chosen.masked(pick(log_softmax(log_totals), chosen.places(held.size())));
    return reshape(of_slice - sum(slice(scores, 2, 1, 2), 1), targets.shape());
  }
  const Tensor among_slices = cross_entropy(log_totals, Tensor({tokens}, target_slices));
  const Tensor within_slices = sum(slice(scores, 2, 1, 2)) * checked.share;
  return among_slices + within_slices;
}

}  // namespace lockstep::detail
