#pragma once

// How an embedding and a head use the trained rows of nn/token_rows.hpp in place of their own.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "lockstep/nn/token_rows.hpp"

namespace lockstep::detail {

/// `embedded`, which is the embedding of `ids`, with the trained row of each token that has one.
inline Tensor with_token_rows(const Tensor& embedded, const Tensor& ids, const TokenRows& rows,
                              std::optional<std::size_t> padding) {
  const auto place_of = [&](std::int32_t token) {
    return static_cast<std::size_t>(std::find(rows.ids.begin(), rows.ids.end(), token) -
                                    rows.ids.begin());
  };
  const Tensor tokens = checked_indices("embedding", "token", ids, rows.table.size(0));
  std::vector<std::int32_t> places;
  std::vector<float> is_trained;
  for (const std::int32_t token : tokens.values<std::int32_t>()) {
    const std::size_t place = place_of(token);
    is_trained.push_back(place < rows.ids.size() ? 1.0F : 0.0F);
    places.push_back(place < rows.ids.size() ? static_cast<std::int32_t>(place) : 0);
  }
  const Tensor trained = embedding(
      Tensor(ids.shape(), places), rows.values,
      padding ? std::optional(place_of(static_cast<std::int32_t>(*padding))) : std::nullopt);
  const Tensor mask = Tensor(with_last(embedded.shape(), 1), is_trained).copy(embedded.dtype());
  return trained * mask + embedded * (mask * -1 + 1);
}

/// The logits that a head's trained rows give. With no rows, it changes nothing.
struct TokenLogits {
  std::vector<std::int32_t> ids{};
  Tensor values{};  ///< [tokens, ids]

  static TokenLogits of(const Tensor& hidden, const TokenRows& rows) {
    return rows.empty() ? TokenLogits{} : TokenLogits{rows.ids, linear(hidden, rows.values)};
  }

  /// Overwrites these columns of `logits`, which are those of `tokens`.
  template <class T>
  void put(Range tokens, Strided<T> logits) const {
    for (std::size_t column = 0; column < ids.size() && !dry_run(); ++column) {
      const T* const from = read<T>(values) + tokens.begin * ids.size() + column;
      for (std::size_t row = 0; row < tokens.size(); ++row) {
        logits.data[row * logits.stride + static_cast<std::size_t>(ids[column])] =
            from[row * ids.size()];
      }
    }
  }

  /// The backward pass of `put`. Moves these columns of `gradient` into `own`, which is shaped like
  /// `values`, and leaves zeros.
  template <class T>
  void take(Range tokens, Strided<T> gradient, const Tensor& own) const {
    for (std::size_t column = 0; column < ids.size() && !dry_run(); ++column) {
      T* const to = write<T>(own) + tokens.begin * ids.size() + column;
      for (std::size_t row = 0; row < tokens.size(); ++row) {
        to[row * ids.size()] = std::exchange(
            gradient.data[row * gradient.stride + static_cast<std::size_t>(ids[column])], T{0});
      }
    }
  }
};

/// A head's `logits`, with those of its trained rows in their columns.
inline Tensor with_token_logits(const Tensor& logits, const TokenLogits& trained) {
  if (trained.ids.empty()) {
    return logits;
  }
  const Range tokens{0, row_count("logits", logits)};
  const std::size_t vocabulary = logits.size(-1);
  const Tensor out = logits.copy();
  dispatch(out.dtype(), [&]<class T>(T) { trained.put<T>(tokens, {write<T>(out), vocabulary}); });
  return record(out, {logits, trained.values},
                [columns = TokenLogits{trained.ids}, tokens, vocabulary](const Tensor& gradient,
                                                                         Gradients& inputs) {
                  const Tensor rest = gradient.copy();
                  const Tensor own =
                      Tensor::empty(with_last(rest.shape(), columns.ids.size()), rest.dtype());
                  dispatch(rest.dtype(), [&]<class T>(T) {
                    columns.take<T>(tokens, {write<T>(rest), vocabulary}, own);
                  });
                  inputs.add(0, rest);
                  inputs.add(1, own);
                });
}

}  // namespace lockstep::detail
