#pragma once

#include <algorithm>
#include <cstdint>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/random.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/noise.hpp"

namespace lockstep {

/// A recipe for a parameter's first values. Any slice can be made alone, with the same bits, so a
/// rank need never make more than its own shard.
class Init {
 public:
  static Init constant(double value) { return {Kind::constant, value, 0}; }
  static Init normal(double mean, double deviation) { return {Kind::normal, mean, deviation}; }
  static Init uniform(double low, double high) { return {Kind::uniform, low, high}; }

  /// Writes the elements `range` of the values that `random` stands for.
  template <class T>
  void fill(Random random, Range range, T* out) const {
    if (kind_ == Kind::constant) {
      std::fill_n(out, range.size(), static_cast<T>(first_));
    } else if (kind_ == Kind::normal) {
      detail::fill_normal(random, range, static_cast<T>(first_), static_cast<T>(second_), out);
    } else {
      detail::fill_uniform(random, range, static_cast<T>(first_), static_cast<T>(second_), out);
    }
  }

 private:
  enum class Kind : std::uint64_t { constant, normal, uniform };

  Init(Kind kind, double first, double second) : kind_(kind), first_(first), second_(second) {}

  Kind kind_;
  double first_;
  double second_;
};

}  // namespace lockstep
