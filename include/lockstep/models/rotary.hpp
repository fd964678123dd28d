#pragma once

// Rotary positions (Su et al., 2021), and the ways to stretch them over a longer context than a
// model was first trained on.

#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/models/token_places.hpp"

namespace lockstep {

struct RotaryScaling {
  /// `linear` slows every pair of a head by `factor`. `llama3` and `yarn` slow only the pairs that
  /// turn few times over the original context. `dynamic` acts only past a model's `positions`, so
  /// it changes nothing here.
  enum class Kind : std::uint8_t { none, linear, dynamic, llama3, yarn };

  Kind kind = Kind::none;
  double factor = 1;
  std::size_t original_positions = 0;
  double slow_turns = 0;  ///< A pair that turns less than this is slowed in full,
  double fast_turns = 0;  ///< and one that turns more than this not at all.
  double amplitude = 1;   ///< Multiplies queries and keys: YaRN's attention factor.

  bool operator==(const RotaryScaling&) const = default;
};

namespace detail {

/// The amplitude that YaRN (Peng et al., 2023) recommends.
double yarn_amplitude(double factor);

/// Radians per position, for each of a head's pairs.
std::vector<double> scaled_frequencies(std::size_t head_width, double theta,
                                       const RotaryScaling& scaling);

}  // namespace detail

/// Rotates queries or keys by their positions. As in transformers, a pair is one element from each
/// half of a head.
class Rotary {
 public:
  Rotary(std::size_t head_width, double theta, const RotaryScaling& scaling = {});
  /// One frequency for each pair. The pairs lie in the first part of a head, and the rest is kept.
  Rotary(std::vector<double> frequencies, std::size_t head_width, double amplitude = 1);

  /// `x` is [batch, time, heads * head_width], or the same for the needed tokens.
  Tensor operator()(const Tensor& x, const TokenPlaces& places) const;

 private:
  std::vector<double> frequencies_;
  std::size_t head_width_;
  double amplitude_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/rotary.ipp"
#endif
