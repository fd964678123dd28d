#pragma once

// Seeded arrays, and ways to compare them, for the kernel tests.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <limits>
#include <vector>

#include "lockstep/core/context.hpp"
#include "lockstep/core/random.hpp"

namespace kernel_tests {

using Doubles = std::vector<double>;

template <class T>
inline constexpr T not_a_number = std::numeric_limits<T>::quiet_NaN();

template <class T>
inline constexpr T infinity = std::numeric_limits<T>::infinity();

/// What a short chain of operations on numbers near 1 may be off by.
template <class T>
inline constexpr double tolerance = 64 * std::numeric_limits<T>::epsilon();

/// Uniform between -`size` and `size`.
template <class T>
std::vector<T> noise(std::size_t count, std::uint64_t seed, double size = 1) {
  const lockstep::Random random(seed);
  std::vector<T> values(count);
  for (std::size_t index = 0; index < count; ++index) {
    values[index] = static_cast<T>((2 * random.uniform(index) - 1) * size);
  }
  return values;
}

template <class T>
Doubles widened(const std::vector<T>& values) {
  return {values.begin(), values.end()};
}

/// The largest difference, relative where the expected value is above 1. A NaN is infinitely far.
template <class T, class U>
double distance(const std::vector<T>& actual, const std::vector<U>& expected) {
  double worst = actual.size() == expected.size() ? 0 : infinity<double>;
  for (std::size_t index = 0; index < std::min(actual.size(), expected.size()); ++index) {
    const double wanted = expected[index];
    const double gap = std::abs(actual[index] - wanted) / std::max(1.0, std::abs(wanted));
    if (std::isnan(gap)) {
      return infinity<double>;
    }
    worst = std::max(worst, gap);
  }
  return worst;
}

template <class T>
bool same_bytes(const std::vector<T>& left, const std::vector<T>& right) {
  return left.size() == right.size() &&
         (left.empty() || std::memcmp(left.data(), right.data(), left.size() * sizeof(T)) == 0);
}

inline double dot(const Doubles& left, const Doubles& right) {
  double total = 0;
  for (std::size_t index = 0; index < left.size(); ++index) {
    total += left[index] * right[index];
  }
  return total;
}

inline Doubles plus(Doubles values, double term) {
  for (double& value : values) {
    value += term;
  }
  return values;
}

inline Doubles plain_softmax(Doubles values, std::size_t width) {
  for (double* row = values.data(); row != values.data() + values.size(); row += width) {
    double total = 0;
    std::for_each(row, row + width, [&](double& value) { total += value = std::exp(value); });
    std::for_each(row, row + width, [&](double& value) { value /= total; });
  }
  return values;
}

/// Whether `run()` returns the same bytes at 2, 3 and 7 threads as at one.
template <class Run>
bool same_at_any_threads(const Run& run) {
  const lockstep::detail::Override threads(lockstep::detail::context().threads, std::size_t{1});
  const auto alone = run();
  bool same = true;
  for (const std::size_t count : {2, 3, 7}) {
    lockstep::detail::context().threads = count;
    same = same && same_bytes(run(), alone);
  }
  return same;
}

/// The most working space that `work()` holds.
template <class Work>
std::size_t peak_bytes(const Work& work) {
  lockstep::reset_peak_memory();
  work();
  return lockstep::memory_usage().highest.buffers;
}

/// The gradient of `loss()` with respect to `values`, which it reads, by a five-point stencil.
/// For smooth functions of numbers near 1 it is good to about 1e-10.
template <class Loss>
Doubles slopes(Doubles& values, const Loss& loss) {
  constexpr double step = 1e-3;
  Doubles result;
  for (double& value : values) {
    const double centre = value;
    const auto rise = [&](double reach) {
      value = centre + reach;
      const double above = loss();
      value = centre - reach;
      return above - loss();
    };
    result.push_back((8 * rise(step) - rise(2 * step)) / (12 * step));
    value = centre;
  }
  return result;
}

template <class T>
inline constexpr double slope_tolerance = std::max(1e-8, tolerance<T>);

}  // namespace kernel_tests
