#pragma once

// Frozen matrices in fewer bits. Each stored row is complete in itself, and is whole 4-byte words:
//
//   bf16   the values
//   q8     a float scale, and a byte for each value. The value is (byte - 128) * scale.
//   q4     the same scale; for each group of 32 values, a byte that chooses one of 256 tables of 16
//          such bytes; and for each value, 4 bits that choose from its group's table
//
// So q4 expands exactly to q8, and one integer product serves both. The scale belongs to the whole
// row, which lets that product run in both directions: a sum along the rows is scaled afterwards,
// and for a sum down them the scales are folded into the other factor first.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "lockstep/core/range.hpp"

namespace lockstep {

/// How frozen weights are held. `q8` takes 8 bits for each, and `q4` 4.25.
enum class BaseType : std::uint8_t { f32, bf16, q8, q4 };

constexpr std::string_view name_of(BaseType type) {
  constexpr std::string_view names[]{"f32", "bf16", "q8", "q4"};
  return names[static_cast<std::size_t>(type)];
}

namespace detail {

/// Rows of q8 and q4 are padded with zeros to a multiple of this. It is also how many activations
/// share a scale.
inline constexpr std::size_t code_block = 64;
inline constexpr std::size_t code_group = 32;

constexpr bool holds_integers(BaseType type) {
  return type == BaseType::q8 || type == BaseType::q4;
}

struct MixedProduct;
struct PackedOps;

struct Packing {
  BaseType type = BaseType::f32;
  std::size_t rows = 0;
  std::size_t columns = 0;
  const PackedOps* ops = nullptr;  ///< Set in the packing of any tensor that is packed.

  constexpr bool packed() const { return type != BaseType::f32; }
  constexpr std::size_t padded() const { return round_up(columns, code_block); }
  /// Where the codes of q8 or q4 start in a row, in bytes.
  constexpr std::size_t first_code() const {
    return 4 + (type == BaseType::q4 ? round_up(padded() / code_group, 4) : 0);
  }
  constexpr std::size_t row_bytes() const {
    if (type == BaseType::bf16) {
      return round_up(2 * columns, 4);
    }
    return first_code() + (type == BaseType::q4 ? padded() / 2 : padded());
  }
  constexpr std::size_t row_words() const { return row_bytes() / 4; }
};

struct PackedMatrix {
  Packing packing{};
  const std::uint8_t* data = nullptr;
};

/// Activations that share a scale, for a product of one row.
struct CodedBlock {
  std::int8_t codes[code_block];
  std::int32_t offset;  ///< -128 times the sum of the codes.
  float scale;          ///< NaN if any of the activations is not finite.
};

/// The tables of q4. Table `size`, below 128, is one set of levels, closer together near zero as
/// weights are, stretched to start at -size. Table `128 + size` is its negative.
struct LevelTables {
  std::uint8_t bytes[256][16]{};
  float levels[128][16]{};
  float bounds[128][16]{};  ///< Halfway from each level to the one before.

  constexpr LevelTables() {
    constexpr int widest[16]{-127, -101, -80, -63, -48, -35, -23, -11,
                             0,    11,   23,  36,  50,  66,  85,  110};
    for (int size = 0; size < 128; ++size) {
      for (int code = 0; code < 16; ++code) {
        const int level = (widest[code] * size + (code < 8 ? -63 : 63)) / 127;
        bytes[size][code] = static_cast<std::uint8_t>(128 + level);
        bytes[128 + size][code] = static_cast<std::uint8_t>(128 - level);
        levels[size][code] = static_cast<float>(level);
        bounds[size][code] = (levels[size][code] + levels[size][code == 0 ? 0 : code - 1]) / 2;
      }
    }
  }
};

inline constexpr LevelTables level_tables;

/// Layers and parameters reach the functions of kernels/packed.hpp only through their weight's
/// `Packing`, so a program that never quantizes does not compile them.
struct PackedOps {
  void (*pack_rows)(const Packing&, std::size_t rows, const float* values, std::uint8_t* to);
  void (*unpack_row)(const PackedMatrix&, std::size_t row, float* values);
  void (*gemm)(const MixedProduct&);
};

}  // namespace detail
}  // namespace lockstep
