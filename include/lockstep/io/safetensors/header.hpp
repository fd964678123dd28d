#pragma once

// A safetensors file is a 64-bit length, a JSON header of that length, and the tensors' bytes. The
// header gives each tensor's type, shape and offsets; together the tensors must tile the bytes.

#include <array>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/file.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/data/encoding.hpp"
#include "lockstep/data/json.hpp"

namespace lockstep::detail {

struct SafetensorsType {
  std::string_view name;
  std::size_t bits = 0;
  std::optional<DType> dtype = std::nullopt;
};

inline constexpr std::array<SafetensorsType, 22> safetensors_types{{
    {"F32", 32, DType::float32},
    {"F64", 64, DType::float64},
    {"BF16", 16, DType::bfloat16},
    {"F16", 16, DType::float16},
    {"I32", 32, DType::int32},
    {"I64", 64, DType::int64},
    {"U8", 8, DType::uint8},
    {"BOOL", 8},
    {"I8", 8},
    {"I16", 16},
    {"U16", 16},
    {"U32", 32},
    {"U64", 64},
    {"C64", 64},
    {"F4", 4},
    {"F6_E2M3", 6},
    {"F6_E3M2", 6},
    {"F8_E4M3", 8},
    {"F8_E5M2", 8},
    {"F8_E8M0", 8},
    {"F8_E4M3FNUZ", 8},
    {"F8_E5M2FNUZ", 8},
}};

using SafetensorsMetadata = std::map<std::string, std::string>;

struct StoredTensor {
  std::string_view type;       ///< As the file spells it: "BF16".
  std::optional<DType> dtype;  ///< Empty for a type that can be skipped but not read.
  std::vector<std::size_t> shape;
  std::size_t count = 0;
  Range bytes;           ///< Counted from the start of the file.
  std::size_t file = 0;  ///< Which shard of a folder.

  /// One, or a stack of experts. The attention masks of old files have four dimensions.
  bool holds_matrices() const { return shape.size() == 2 || shape.size() == 3; }
};

struct SafetensorsHeader {
  std::map<std::string, StoredTensor> tensors;
  SafetensorsMetadata metadata;
};

/// The bits that a tensor takes. `what` names it if they overflow.
std::size_t tensor_bits(const std::vector<std::size_t>& shape, std::size_t element_bits,
                        const std::string& what);

std::vector<std::size_t> parse_sizes(const Json& entry, const char* key, const std::string& what);

/// Reads the header and checks all of it against the file, so that later reads need not.
SafetensorsHeader read_safetensors_header(const File& file);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/safetensors/header.ipp"
#endif
