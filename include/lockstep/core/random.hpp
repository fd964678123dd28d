#pragma once

// Counter-based random numbers. A draw is a pure function of a key (what is being drawn) and an
// index (which element), so any rank can produce any slice, in any order, with the same bits.

#include <cstddef>
#include <cstdint>

namespace lockstep {
namespace detail {

/// The SplitMix64 finaliser: a bijection in which every input bit moves every output bit.
constexpr std::uint64_t scramble(std::uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
  return bits ^ (bits >> 31U);
}

/// Keeps the library's own uses of one seed apart.
enum class Purpose : std::uint8_t { weights = 1, dropout, shuffle, sampling };

}  // namespace detail

/// An endless, stateless sequence of random numbers.
class Random {
 public:
  constexpr explicit Random(std::uint64_t seed = 0) : key_(detail::scramble(seed + gamma)) {}

  /// An independent sequence for `label`: a step, a sample, a layer.
  constexpr Random fork(std::uint64_t label) const { return Random(~bits(label)); }
  constexpr Random fork(detail::Purpose purpose) const {
    return fork(static_cast<std::uint64_t>(purpose));
  }

  constexpr std::uint64_t bits(std::uint64_t index) const {
    return detail::scramble(key_ + index * gamma);
  }

  /// Uniform in [0, 1).
  constexpr double uniform(std::uint64_t index) const {
    return static_cast<double>(bits(index) >> 11U) * 0x1p-53;
  }

  /// Uniform in [0, bound), for a bound above 0.
  constexpr std::size_t below(std::size_t bound, std::uint64_t index) const {
    return bits(index) % bound;
  }

 private:
  static constexpr std::uint64_t gamma = 0x9e3779b97f4a7c15U;
  std::uint64_t key_;
};

}  // namespace lockstep
