#pragma once

// Broadcasting, summing back and permuting are all one walk: along a dense array, while the
// matching places in two others move by strides of their own. A stride of 0 repeats an element.

#include <algorithm>
#include <cstddef>
#include <string_view>
#include <vector>

#include "lockstep/core/pool.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail {

using Sizes = std::vector<std::size_t>;

/// The strides with which a dense array of `sizes` is read when it is broadcast to `rank`
/// dimensions.
inline Sizes broadcast_strides(const Sizes& sizes, std::size_t rank) {
  Sizes strides(rank, 0);
  std::size_t stride = 1;
  for (std::size_t back = 1; back <= sizes.size(); ++back) {
    const std::size_t size = sizes[sizes.size() - back];
    strides[rank - back] = size == 1 ? 0 : stride;
    stride *= size;
  }
  return strides;
}

/// A stretch of the dense array along which both others move evenly.
struct Run {
  std::size_t count = 1;
  std::size_t dense = 0;  ///< Where it starts in each array.
  std::size_t left = 0;
  std::size_t right = 0;
  std::size_t left_step = 0;
  std::size_t right_step = 0;
};

inline std::size_t product_of(const Sizes& sizes) {
  std::size_t count = 1;
  for (const std::size_t size : sizes) {
    count *= size;
  }
  return count;
}

/// Visits the `elements` of a dense array of `sizes` in order, in the longest runs that the strides
/// allow.
inline void for_each_run(const Sizes& sizes, const Sizes& left, const Sizes& right, Range elements,
                         FunctionRef<const Run&> visit) {
  if (elements.empty()) {
    return;
  }
  Run line;
  std::size_t outer = sizes.size();
  for (; outer > 0; --outer) {
    const std::size_t dim = outer - 1;
    if (line.count == 1) {
      line.left_step = left[dim];
      line.right_step = right[dim];
    } else if (sizes[dim] != 1 && (left[dim] != line.left_step * line.count ||
                                   right[dim] != line.right_step * line.count)) {
      break;
    }
    line.count *= sizes[dim];
  }
  Sizes index(outer, 0);
  for (std::size_t dim = outer, lines = elements.begin / line.count; dim-- > 0;
       lines /= sizes[dim]) {
    index[dim] = lines % sizes[dim];
    line.left += index[dim] * left[dim];
    line.right += index[dim] * right[dim];
  }
  std::size_t skipped = elements.begin % line.count;
  for (std::size_t dense = elements.begin; dense < elements.end; skipped = 0) {
    const std::size_t count = std::min(line.count - skipped, elements.end - dense);
    visit({count, dense, line.left + skipped * line.left_step,
           line.right + skipped * line.right_step, line.left_step, line.right_step});
    dense += count;
    for (std::size_t dim = outer; dim-- > 0;) {
      line.left += left[dim];
      line.right += right[dim];
      if (++index[dim] < sizes[dim]) {
        break;
      }
      line.left -= left[dim] * sizes[dim];
      line.right -= right[dim] * sizes[dim];
      index[dim] = 0;
    }
  }
}

/// The whole array, on the calling thread.
inline void for_each_run(const Sizes& sizes, const Sizes& left, const Sizes& right,
                         FunctionRef<const Run&> visit) {
  for_each_run(sizes, left, right, {0, product_of(sizes)}, visit);
}

/// The whole array, on the rank's threads. Runs may be cut anywhere.
inline void parallel_runs(std::string_view name, const Sizes& sizes, const Sizes& left,
                          const Sizes& right, FunctionRef<const Run&> visit) {
  parallel_ranges(name, product_of(sizes), 1,
                  [&](Range elements) { for_each_run(sizes, left, right, elements, visit); });
}

/// Combines `left` and `right` into `out`, which has `sizes`. They are broadcast to it.
template <class T>
void broadcast_binary(const Sizes& sizes, const T* left, const Sizes& left_sizes, const T* right,
                      const Sizes& right_sizes, T* out, Arithmetic arithmetic) {
  parallel_runs("arithmetic", sizes, broadcast_strides(left_sizes, sizes.size()),
                broadcast_strides(right_sizes, sizes.size()), [&](const Run& run) {
                  kernels<T>().combine(arithmetic, run.count, {left + run.left, run.left_step == 0},
                                       {right + run.right, run.right_step == 0}, out + run.dense);
                });
}

/// The sum of `count` values, on the calling thread.
template <class T>
double sum_values(const T* values, std::size_t count) {
  return kernels<T>().sum(values, count);
}

/// `to += from`, on the calling thread.
template <class T>
void add_values(const T* from, T* to, std::size_t count) {
  kernels<T>().combine(Arithmetic::add, count, {to}, {from}, to);
}

/// The transpose of broadcasting: adds each element of `dense` to the one of `small` that would be
/// broadcast to it. Threads share out the first dimension that is not summed over.
template <class T>
void add_unbroadcast(const Sizes& sizes, const T* dense, const Sizes& small_sizes, T* small) {
  const Sizes strides = broadcast_strides(small_sizes, sizes.size());
  const Sizes dense_strides = broadcast_strides(sizes, sizes.size());
  const std::size_t count = product_of(sizes);
  const auto kept = static_cast<std::size_t>(
      std::find_if(strides.begin(), strides.end(), [](std::size_t stride) { return stride != 0; }) -
      strides.begin());
  const std::size_t length = kept < sizes.size() ? sizes[kept] : 1;
  // Tasks take at least a cache line of each row.
  const std::size_t unit = kept + 1 == sizes.size() ? 64 : 1;
  parallel_ranges("sum", count == 0 ? 0 : ceil_div(length, unit),
                  count == 0 ? 0 : count / length * unit, [&](Range units) {
                    Sizes part = sizes;
                    const T* from = dense;
                    T* to = small;
                    if (kept < sizes.size()) {
                      part[kept] = std::min(units.end * unit, length) - units.begin * unit;
                      from += units.begin * unit * dense_strides[kept];
                      to += units.begin * unit * strides[kept];
                    }
                    for_each_run(part, strides, dense_strides, [&](const Run& run) {
                      if (run.left_step == 1 && run.right_step == 1) {
                        add_values(from + run.right, to + run.left, run.count);
                      } else if (run.right_step == 1) {
                        to[run.left] += static_cast<T>(sum_values(from + run.right, run.count));
                      } else {
                        for (std::size_t index = 0; index < run.count; ++index) {
                          to[run.left + index * run.left_step] +=
                              from[run.right + index * run.right_step];
                        }
                      }
                    });
                  });
}

/// Fills the dense array `out` of `sizes` from `from`, which is read with `strides`.
template <class T>
void gather_strided(const Sizes& sizes, const T* from, const Sizes& strides, T* out) {
  parallel_runs("gather", sizes, strides, strides, [=](const Run& run) {
    if (run.left_step == 1) {
      std::copy_n(from + run.left, run.count, out + run.dense);
      return;
    }
    for (std::size_t index = 0; index < run.count; ++index) {
      out[run.dense + index] = from[run.left + index * run.left_step];
    }
  });
}

}  // namespace lockstep::detail
