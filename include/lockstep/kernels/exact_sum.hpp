#pragma once

#include <cstddef>
#include <mutex>

#include "lockstep/core/pool.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/args/exact_digits.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail {

/// A sum with no rounding, so that no order of its terms and no cut between shards or threads can
/// change it.
class ExactSum : public ExactDigits {
 public:
  /// Adds the square of each value times `factor`. Both products are rounded to `T`.
  template <class T>
  void add_squares(const T* values, std::size_t count, T factor = 1) {
    std::mutex adding;
    parallel_ranges("sum of squares", count, 2, [&](Range part) {
      ExactDigits squares;
      kernels<T>().add_squares(values + part.begin, part.size(), factor, squares);
      const std::lock_guard lock(adding);
      add(squares);
    });
  }
};

}  // namespace lockstep::detail
