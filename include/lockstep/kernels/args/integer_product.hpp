#pragma once

// GEMM in integers, whose sums are exact and so the same on every CPU. The sum is cut into chunks
// that follow from k alone. Within a chunk, each row of a and each column of b is rounded under
// scales of its own, so an element of c depends on no other row or column.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lockstep/core/range.hpp"
#include "lockstep/kernels/args/packed.hpp"
#include "lockstep/kernels/args/product.hpp"

namespace lockstep {

/// What a linear layer rounds the factors of its matrix products to.
enum class Matmul : std::uint8_t { fp32, int16, int8 };

constexpr std::string_view name_of(Matmul matmul) {
  constexpr std::string_view names[]{"fp32", "int16", "int8"};
  return names[static_cast<std::size_t>(matmul)];
}

namespace detail {

/// What one instruction can multiply, and add to sums of 32 bits.
enum class DotProducts : std::uint8_t {
  none,
  words,    ///< In each lane, four bytes by four, as VNNI and Arm's sdot do.
  matrices  ///< Two rows of eight bytes by two columns, as Arm's smmla does.
};

template <DotProducts>
struct DotsTag {};

/// A product whose b is stored as `packing` says. If that is packed, b's data and stride are in
/// 4-byte words. q8 and q4 are integers already, and are multiplied as int8 whatever `matmul` is.
struct MixedProduct {
  Product<float> product{};
  Packing packing{};
  Matmul matmul = Matmul::fp32;

  constexpr bool has_codes() const { return holds_integers(packing.type); }
  PackedMatrix codes() const {
    return {packing, reinterpret_cast<const std::uint8_t*>(product.b.data)};
  }
  Factor<BFloat16Bits> halves() const {
    return {reinterpret_cast<const BFloat16Bits*>(product.b.data), 2 * product.b.stride,
            product.b.transposed};
  }
};

/// How a layer multiplies. It holds the function as a pointer, so that a program that never asks
/// for integers does not compile them.
struct MatmulChoice {
  Matmul matmul = Matmul::fp32;
  void (*gemm)(const MixedProduct&) = nullptr;
};

/// How one thread cuts an integer product, and the parts of its working space, in 4-byte words.
struct IntegerBlocking {
  static constexpr std::size_t strip = 4;  ///< The rows of c that are made together.
  static constexpr std::size_t most_depth = 768;
  static constexpr std::size_t most_rows = 512;
  static constexpr std::size_t columns = 64;  ///< Of b, that are rounded together.
  static constexpr std::size_t most_lanes = 16;

  std::size_t rows = 0;  ///< Of a, that are rounded together.
  std::size_t depth = 0;

  /// For `m` of the product's rows. Floats take four times the cache that q8 does, so they come in
  /// shorter chunks.
  constexpr IntegerBlocking(const MixedProduct& mixed, std::size_t m)
      : rows(std::min(round_up(m, most_lanes), most_rows)),
        depth(Blocking<float>::even_step(
            mixed.product.k, mixed.has_codes() ? most_depth : most_depth / 2, code_block)) {}

  /// A rounded row or column, with its scales.
  constexpr std::size_t line_size() const { return depth / 2 + 2; }
  constexpr std::size_t left_size() const { return rows * line_size(); }
  constexpr std::size_t right_size() const { return columns * line_size(); }
  /// Floats that are about to be rounded, or rows of q4 that have been expanded.
  constexpr std::size_t spare_size() const { return most_lanes * depth; }
  constexpr std::size_t scratch_size() const { return left_size() + right_size() + spare_size(); }
};

}  // namespace detail
}  // namespace lockstep
