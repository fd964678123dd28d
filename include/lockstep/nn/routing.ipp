#pragma once

#include <algorithm>
#include <span>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/pool.hpp"
#include "lockstep/nn/routing.hpp"

namespace lockstep::detail {

/// Fills `best` by insertion, which gives distinct experts even if a score is NaN.
template <class T>
void choose_best(const T* scores, std::size_t experts, std::int32_t* best, std::size_t top_k) {
  for (std::size_t expert = 0; expert < experts; ++expert) {
    std::size_t place = std::min(expert, top_k);
    for (; place > 0 && scores[expert] > scores[best[place - 1]]; --place) {
      if (place < top_k) {
        best[place] = best[place - 1];
      }
    }
    if (place < top_k) {
      best[place] = static_cast<std::int32_t>(expert);
    }
  }
}

LOCKSTEP_INLINE Routing::Routing(const Tensor& scores, std::size_t top_k, bool normalize)
    : logits(scores), chosen(scores.size(0) * top_k) {
  const std::size_t tokens = scores.size(0);
  const std::size_t experts = scores.size(1);
  for (std::size_t slot = 0; dry_run() && slot < chosen.size(); ++slot) {
    chosen[slot] = static_cast<std::int32_t>(slot % experts);  // A plan assumes an even load.
  }
  dispatch(scores.dtype(), [&]<class T>(T) {
    const T* const all = read<T>(scores);
    parallel_ranges("routing", tokens, 8 * experts, [&](Range some) {
      for (std::size_t token = some.begin; token < some.end; ++token) {
        choose_best(all + token * experts, experts, &chosen[token * top_k], top_k);
      }
    });
  });
  std::vector<std::int64_t> places(chosen.size());
  for (std::size_t slot = 0; slot < chosen.size(); ++slot) {
    places[slot] = static_cast<std::int64_t>(slot / top_k * experts) + chosen[slot];
  }
  const auto of_chosen = [&](const Tensor& all) {
    return reshape(embedding(Tensor({places.size()}, places), reshape(all, {all.numel(), 1})),
                   {tokens, top_k});
  };
  weights = normalize ? softmax(of_chosen(scores)) : of_chosen(softmax(scores));
}

LOCKSTEP_INLINE Tensor Routing::shares() const {
  const Tensor picks = Tensor::zeros(logits.shape(), logits.dtype());
  dispatch(picks.dtype(), [&]<class T>(T) {
    T* const marks = write<T>(picks);
    for (std::size_t slot = 0; slot < chosen.size() && !dry_run(); ++slot) {
      marks[slot / weights.size(1) * logits.size(1) + static_cast<std::size_t>(chosen[slot])] = 1;
    }
  });
  return lockstep::concat({softmax(logits), picks}, 1);
}

LOCKSTEP_INLINE std::vector<std::vector<std::int32_t>> Routing::slots() const {
  std::vector<std::vector<std::int32_t>> by_expert(logits.size(1));
  for (std::size_t slot = 0; slot < chosen.size(); ++slot) {
    by_expert[static_cast<std::size_t>(chosen[slot])].push_back(static_cast<std::int32_t>(slot));
  }
  return by_expert;
}

LOCKSTEP_INLINE Tensor balance_loss(const Tensor& shares) {
  const std::size_t experts = shares.size(1) / 2;
  const Tensor means = mean(shares, 0);
  const Tensor probabilities = slice(means, 0, 0, experts);
  return sum(probabilities * slice(means, 0, experts, 2 * experts)) * static_cast<double>(experts);
}

}  // namespace lockstep::detail
