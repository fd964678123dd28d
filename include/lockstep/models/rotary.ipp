#pragma once

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/math.hpp"
#include "lockstep/kernels/rotary.hpp"
#include "lockstep/models/rotary.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE double yarn_amplitude(double factor) {
  return factor <= 1 ? 1 : unfused(0.1 * portable::log(factor)) + 1;
}

/// What share of the scaling `pair` gets, from 0 to 1. Llama 3's share falls evenly with the number
/// of turns, and YaRN's rises evenly with the pair's number.
inline double scaled_share(const RotaryScaling& scaling, std::size_t head_width, double theta,
                           std::size_t pair, double frequency) {
  const double full_turn = 2 * std::numbers::pi;
  const auto context = static_cast<double>(scaling.original_positions);
  double share = scaling.kind == RotaryScaling::Kind::linear ? 1 : 0;
  if (scaling.kind == RotaryScaling::Kind::llama3) {
    share = (scaling.fast_turns - context * frequency / full_turn) /
            std::max(scaling.fast_turns - scaling.slow_turns, 1e-12);
  } else if (scaling.kind == RotaryScaling::Kind::yarn) {
    const auto width = static_cast<double>(head_width);
    const auto pair_with = [&](double turns) {
      return width * portable::log(context / (turns * full_turn)) / (2 * portable::log(theta));
    };
    const double first = std::max(std::floor(pair_with(scaling.fast_turns)), 0.0);
    const double last = std::min(std::ceil(pair_with(scaling.slow_turns)), width - 1);
    share = (static_cast<double>(pair) - first) / (last == first ? 0.001 : last - first);
  }
  return std::clamp(share, 0.0, 1.0);
}

LOCKSTEP_INLINE std::vector<double> scaled_frequencies(std::size_t head_width, double theta,
                                                       const RotaryScaling& scaling) {
  std::vector<double> frequencies = rotary_frequencies(head_width, theta);
  for (std::size_t pair = 0; pair < frequencies.size(); ++pair) {
    const double share = scaled_share(scaling, head_width, theta, pair, frequencies[pair]);
    frequencies[pair] *= (1 - share) + share / scaling.factor;
  }
  return frequencies;
}

}  // namespace detail

LOCKSTEP_INLINE Rotary::Rotary(std::size_t head_width, double theta, const RotaryScaling& scaling)
    : Rotary(detail::scaled_frequencies(head_width, theta, scaling), head_width,
             scaling.amplitude) {}

LOCKSTEP_INLINE Rotary::Rotary(std::vector<double> frequencies, std::size_t head_width,
                               double amplitude)
    : frequencies_(std::move(frequencies)), head_width_(head_width), amplitude_(amplitude) {
  if (head_width == 0 || head_width % 2 != 0) {
    detail::fail("Rotary: a head's width must be even and above 0, but it is ", head_width);
  }
  if (2 * frequencies_.size() > head_width) {
    detail::fail("Rotary: ", frequencies_.size(), " pairs do not fit a head of ", head_width);
  }
}

LOCKSTEP_INLINE Tensor Rotary::operator()(const Tensor& x, const TokenPlaces& places) const {
  detail::require_float("Rotary", x);
  const Tensor& packed = places.packed_of(x);
  if (x.shape().size() != 3 || x.size(2) % head_width_ != 0 ||
      (packed.defined() && packed.shape() != Shape{x.size(0), x.size(1)})) {
    detail::fail("Rotary: shape ", detail::describe(x.shape()), " is not [batch, time, heads * ",
                 head_width_, "] for the tokens of this pass");
  }
  const auto turn = [how = *this, packed](const Tensor& from, const Tensor& to, bool backward) {
    const std::size_t width = from.size(2);
    dispatch(from.dtype(), [&]<class T>(T) {
      detail::rotate_pairs<T>({from.size(0), from.size(1), width / how.head_width_,
                               how.frequencies_, backward, detail::read<std::int32_t>(packed),
                               how.amplitude_, how.head_width_ - 2 * how.frequencies_.size()},
                              {detail::read<T>(from), width}, {detail::write<T>(to), width});
    });
  };
  if (frequencies_.empty()) {
    return x;
  }
  const bool partial = 2 * frequencies_.size() < head_width_;
  const Tensor out = partial ? x.detach().copy() : detail::empty_like(x);
  turn(x, out, false);
  return record(out, {x}, [turn, partial](const Tensor& gradient, Gradients& inputs) {
    const Tensor result = partial ? gradient.copy() : detail::reuse(gradient);
    turn(gradient, result, true);
    inputs.add(0, result);
  });
}

}  // namespace lockstep
