#pragma once

// The arithmetic of every reduction: ((x0 op x1) op x2) op ..., in rank order. Both backends use
// it, so they give the same bits.

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string_view>
#include <type_traits>

#include "lockstep/core/arena.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/simd.hpp"

namespace lockstep {

/// How a reduction combines the ranks' values. 16-bit floats are combined in float32 and rounded
/// once. `min` and `max` keep a NaN. Integer sums wrap around, and integers have no `mean`.
enum class Op : std::uint8_t { sum, mean, min, max };

namespace detail {

constexpr std::string_view op_name(Op op) {
  constexpr std::array<std::string_view, 4> names{"sum", "mean", "min", "max"};
  return names.at(static_cast<std::size_t>(op));
}

template <Op Operation, class T>
[[gnu::always_inline]] inline T fold_pair(T left, T right) {
  if constexpr (Operation == Op::min) {
    return right < left || right != right ? right : left;  // NOLINT(misc-redundant-expression)
  } else if constexpr (Operation == Op::max) {
    return right > left || right != right ? right : left;  // NOLINT(misc-redundant-expression)
  } else if constexpr (std::is_integral_v<T>) {
    using Bits = std::make_unsigned_t<T>;
    return static_cast<T>(static_cast<Bits>(left) + static_cast<Bits>(right));
  } else {
    return left + right;
  }
}

constexpr Range take_blocks(Range& range, std::size_t width) {
  const Range blocks{range.begin, range.end - range.size() % width};
  range.begin = blocks.end;
  return blocks;
}

/// Folds the whole blocks at the front of `range`, and takes them off. The fixed width is what lets
/// the compiler vectorise at -O2. A block is read before it is written, so a result may be a copy.
template <Op Operation, class T, std::size_t Width>
void fold_blocks(std::span<const void* const> copies, std::span<void* const> results, Range& range,
                 bool mean) {
  using Wide = std::conditional_t<std::is_arithmetic_v<T>, T, float>;
  const Range blocks = take_blocks(range, Width);
  for (std::size_t begin = blocks.begin; begin < blocks.end; begin += Width) {
    std::array<Wide, Width> total;
    const T* first = static_cast<const T*>(copies[0]) + begin;
    for (std::size_t lane = 0; lane < Width; ++lane) {
      total[lane] = static_cast<Wide>(first[lane]);
    }
    for (const void* copy : copies.subspan(1)) {
      const T* next = static_cast<const T*>(copy) + begin;
      for (std::size_t lane = 0; lane < Width; ++lane) {
        total[lane] = fold_pair<Operation>(total[lane], static_cast<Wide>(next[lane]));
      }
    }
    if constexpr (Operation == Op::sum && std::is_floating_point_v<Wide>) {
      if (mean) {
        for (std::size_t lane = 0; lane < Width; ++lane) {
          total[lane] /= static_cast<Wide>(copies.size());
        }
      }
    }
    for (void* result : results) {
      T* out = static_cast<T*>(result) + begin;
      for (std::size_t lane = 0; lane < Width; ++lane) {
        out[lane] = static_cast<T>(total[lane]);
      }
    }
  }
}

/// The same for sums of float or double, which is what gradients need. A block of `Count` vectors
/// stays in registers from its first copy to its last result.
template <class T, std::size_t Count>
void add_blocks(std::span<const void* const> copies, std::span<void* const> results, Range& range,
                bool mean) {
  constexpr std::size_t lanes = 32 / sizeof(T);
  const Range blocks = take_blocks(range, Count * lanes);
  for (std::size_t begin = blocks.begin; begin < blocks.end; begin += Count * lanes) {
    typename VectorOf<T, lanes>::Type total[Count];
    typename VectorOf<T, lanes>::Type next;
#pragma GCC unroll 8
    for (std::size_t index = 0; index < Count; ++index) {
      std::memcpy(&next, static_cast<const T*>(copies[0]) + begin + index * lanes, sizeof next);
      total[index] = next;
    }
    for (const void* copy : copies.subspan(1)) {
#pragma GCC unroll 8
      for (std::size_t index = 0; index < Count; ++index) {
        std::memcpy(&next, static_cast<const T*>(copy) + begin + index * lanes, sizeof next);
        total[index] += next;
      }
    }
    if (mean) {
#pragma GCC unroll 8
      for (std::size_t index = 0; index < Count; ++index) {
        total[index] /= static_cast<T>(copies.size());
      }
    }
    for (void* result : results) {
#pragma GCC unroll 8
      for (std::size_t index = 0; index < Count; ++index) {
        next = total[index];
        std::memcpy(static_cast<T*>(result) + begin + index * lanes, &next, sizeof next);
      }
    }
  }
}

template <Op Operation, class T>
void fold_range(std::span<const void* const> copies, std::span<void* const> results, Range range,
                bool mean) {
  if constexpr (Operation == Op::sum && std::is_floating_point_v<T>) {
    // Stores that straddle cache lines are slow, so a long range starts with single elements.
    if (range.size() * sizeof(T) >= 32 * cache_line) {
      const auto address =
          reinterpret_cast<std::uintptr_t>(static_cast<T*>(results[0]) + range.begin);
      Range head{range.begin, range.begin + (round_up(address, cache_line) - address) / sizeof(T)};
      range.begin = head.end;
      fold_blocks<Operation, T, 1>(copies, results, head, mean);
    }
    add_blocks<T, 4>(copies, results, range, mean);
    add_blocks<T, 1>(copies, results, range, mean);
  } else {
    fold_blocks<Operation, T, 32>(copies, results, range, mean);
  }
  fold_blocks<Operation, T, 1>(copies, results, range, mean);
}

/// Reduces the elements `range` of `copies`, one per rank, into the same elements of each result.
template <class T>
void fold_ranks(std::span<const void* const> copies, std::span<void* const> results, Range range,
                Op op) {
  if (op == Op::min) {
    fold_range<Op::min, T>(copies, results, range, false);
  } else if (op == Op::max) {
    fold_range<Op::max, T>(copies, results, range, false);
  } else {
    fold_range<Op::sum, T>(copies, results, range, op == Op::mean);
  }
}

using FoldRanks = decltype(&fold_ranks<float>);

/// A type with its arithmetic. The caller names it, so only the types that a program reduces are
/// compiled.
struct Reducible {
  DType dtype;
  FoldRanks fold;
};

template <class T>
inline constexpr Reducible reducible{
    dtype_of<T>, fold_ranks<std::conditional_t<dtype_of<T> == DType::uint8, std::uint8_t, T>>};

}  // namespace detail
}  // namespace lockstep
