#pragma once

// Broadcasting, summing back and permuting are all one walk: along a dense array, while the
// matching places in two others move by strides of their own. A stride of 0 repeats an element.

#include <algorithm>
#include <cstddef>
#include <functional>
#include <vector>

#include "lockstep/core/range.hpp"
#include "lockstep/kernels/vec.hpp"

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

/// Visits a dense array of `sizes` in order, in the longest runs that the strides allow.
inline void for_each_run(const Sizes& sizes, const Sizes& left, const Sizes& right,
                         const std::function<void(const Run&)>& visit) {
  if (std::find(sizes.begin(), sizes.end(), 0) != sizes.end()) {
    return;
  }
  Run run;
  std::size_t outer = sizes.size();
  for (; outer > 0; --outer) {
    const std::size_t dim = outer - 1;
    if (run.count == 1) {
      run.left_step = left[dim];
      run.right_step = right[dim];
    } else if (sizes[dim] != 1 && (left[dim] != run.left_step * run.count ||
                                   right[dim] != run.right_step * run.count)) {
      break;
    }
    run.count *= sizes[dim];
  }
  Sizes index(outer, 0);
  const auto advance = [&] {
    run.dense += run.count;
    for (std::size_t dim = outer; dim-- > 0;) {
      run.left += left[dim];
      run.right += right[dim];
      if (++index[dim] < sizes[dim]) {
        return true;
      }
      run.left -= left[dim] * sizes[dim];
      run.right -= right[dim] * sizes[dim];
      index[dim] = 0;
    }
    return false;
  };
  do {
    visit(run);
  } while (advance());
}

/// `out = combine(left, right)`, where `out` has `sizes` and the others are broadcast to it.
template <class T, class Combine>
void broadcast_binary(const Sizes& sizes, const T* left, const Sizes& left_sizes, const T* right,
                      const Sizes& right_sizes, T* out, Combine combine) {
  for_each_run(sizes, broadcast_strides(left_sizes, sizes.size()),
               broadcast_strides(right_sizes, sizes.size()), [=](const Run& shared) {
                 const Run run = shared;  // A local copy stays in registers.
                 const T* const first = left + run.left;
                 const T* const second = right + run.right;
                 T* const to = out + run.dense;
                 along_row<T>(run.count, [=](auto place) {
                   place.write(to,
                               combine(run.left_step == 0 ? splat(*first) : place.read(first),
                                       run.right_step == 0 ? splat(*second) : place.read(second)));
                 });
               });
}

/// The sum of `count` values. Short blocks are totalled in double, so the error stays small.
template <class T>
double sum_values(const T* values, std::size_t count) {
  double total = 0;
  for_each_window({0, count}, 64 * lanes<T>, [&](Range block) {
    Vec<T> partial{};
    along_row<T>(block.size(), [&](auto place) { partial += place.read(values + block.begin); });
    total += sum_lanes(partial);
  });
  return total;
}

/// `to += from`
template <class T>
void add_values(const T* from, T* to, std::size_t count) {
  along_row<T>(count, [=](auto place) { place.write(to, place.read(to) + place.read(from)); });
}

/// The transpose of broadcasting: adds each element of `dense` to the one of `small` that would be
/// broadcast to it.
template <class T>
void add_unbroadcast(const Sizes& sizes, const T* dense, const Sizes& small_sizes, T* small) {
  const Sizes strides = broadcast_strides(small_sizes, sizes.size());
  for_each_run(sizes, strides, strides, [=](const Run& run) {
    const T* const from = dense + run.dense;
    T* const to = small + run.left;
    if (run.left_step == 0) {
      *to += static_cast<T>(sum_values(from, run.count));
    } else {
      add_values(from, to, run.count);
    }
  });
}

/// Fills the dense array `out` of `sizes` from `from`, which is read with `strides`.
template <class T>
void gather_strided(const Sizes& sizes, const T* from, const Sizes& strides, T* out) {
  for_each_run(sizes, strides, strides, [=](const Run& run) {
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
