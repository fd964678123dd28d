#pragma once

#include <algorithm>
#include <span>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/lineage.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Lineage::Lineage(const TokenPlaces& places, const Tensor& x)
    : cache_(places.cache_),
      packed_(places.packed_),
      tokens_(x.size(0) * x.size(1)),
      time_(x.size(1)) {
  ++*places.calls_;
}

LOCKSTEP_INLINE Tensor Lineage::remember(const Tensor& x) const {
  if (cache_ == nullptr) {
    return x;
  }
  Tensor& held = cache_->next_layer().keys;
  cache_->store(x, held);
  return held;
}

LOCKSTEP_INLINE Tensor Lineage::ancestors(std::size_t count) const {
  std::vector<std::int32_t> rows(tokens_ * count, -1);
  const auto fill = [&](std::size_t token, std::span<const std::uint32_t> path) {
    const std::span last = path.last(std::min(count, path.size()));
    std::copy(last.begin(), last.end(), &rows[(token + 1) * count - last.size()]);
  };
  if (cache_ != nullptr) {
    for (const CachedRun& run : *runs()) {
      for (std::size_t token = run.tokens.begin; token < run.tokens.end; ++token) {
        fill(token, run.slots.first(run.slots.size() - (run.tokens.end - token - 1)));
      }
    }
  } else {
    const std::int32_t* const positions = read<std::int32_t>(packed_);
    std::vector<std::uint32_t> path;
    for (std::size_t token = 0; token < tokens_; ++token) {
      path.resize(positions != nullptr ? static_cast<std::size_t>(positions[token])
                                       : token % time_);
      path.push_back(static_cast<std::uint32_t>(token));
      fill(token, path);
    }
  }
  return {{tokens_, count}, rows};
}

LOCKSTEP_INLINE std::vector<Tensor> Lineage::take_states() const {
  std::vector<Tensor>& by_slot = cache_->layers_[cache_->next_ - 1].states;
  by_slot.resize(cache_->users_.size());
  std::vector<Tensor> states;
  for (const CachedRun& run : *runs()) {
    Tensor& state = states.emplace_back();
    if (const std::size_t before = run.slots.size() - run.tokens.size(); before != 0) {
      const std::uint32_t slot = run.slots[before - 1];
      // It stays only if another sequence ends here, or goes another way.
      const bool forks = cache_->users_[slot] > cache_->users_[run.slots[before]];
      state = forks && by_slot[slot].defined() ? by_slot[slot].copy()
                                               : std::exchange(by_slot[slot], {});
    }
  }
  return states;
}

LOCKSTEP_INLINE void Lineage::keep_states(const std::vector<Tensor>& states) const {
  for (std::size_t run = 0; run < states.size(); ++run) {
    cache_->layers_[cache_->next_ - 1].states[(*runs())[run].slots.back()] = states[run];
  }
}

/// Threads take different columns, so each sum is in the order of the tokens.
template <class T>
void add_all_taps(const Tensor& sources, typename Taps<T>::Pass pass, const Tensor& first,
                  const Tensor& second, const Tensor& sums) {
  constexpr std::size_t columns = 256;
  const Taps<T> taps{
      sources.size(0), sources.size(1), sums.size(-1), read<std::int32_t>(sources), pass,
      read<T>(first),  read<T>(second), write<T>(sums)};
  parallel_for({"short convolution", ceil_div(taps.width, columns), sources.numel() * taps.width},
               [&](PoolTask task) {
                 const std::size_t begin = task.index * columns;
                 kernels<T>().add_taps(taps, {begin, std::min(begin + columns, taps.width)});
               });
}

LOCKSTEP_INLINE Tensor short_convolution(const Tensor& x, const Tensor& weight,
                                         const TokenPlaces& places) {
  const Lineage lineage(places, x);
  const Tensor sources = lineage.ancestors(weight.size(2));
  const Tensor by_tap = transpose(reshape(weight, {weight.size(0), weight.size(2)}));
  const Tensor output = Tensor::zeros(x.shape(), x.dtype());
  dispatch(x.dtype(), [&]<class T>(T) {
    add_all_taps<T>(sources, Taps<T>::Pass::forward, lineage.remember(x), by_tap, output);
  });
  return record(
      output, {x, by_tap},
      [sources, input = keep_for(by_tap, x), taps = by_tap.detach()](const Tensor& gradient,
                                                                     Gradients& to) {
        dispatch(gradient.dtype(), [&]<class T>(T) {
          using Pass = typename Taps<T>::Pass;
          if (to.wanted(0)) {
            add_all_taps<T>(sources, Pass::input_gradient, taps, gradient, accumulator(to, 0));
          }
          if (to.wanted(1)) {
            add_all_taps<T>(sources, Pass::weight_gradient, input, gradient, accumulator(to, 1));
          }
        });
      });
}

}  // namespace lockstep::detail
