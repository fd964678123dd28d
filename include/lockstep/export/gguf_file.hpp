#pragma once

// GGUF, version 3: typed metadata, a list of tensors, and then their rows, each tensor starting on
// a multiple of 32 bytes.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep {

/// The types that a model's weights can be exported in.
enum class ExportType : std::uint8_t { f32, f16, bf16, q8_0 };

constexpr std::string_view name_of(ExportType type) {
  constexpr std::array<std::string_view, 4> names{"f32", "f16", "bf16", "q8_0"};
  return names.at(static_cast<std::size_t>(type));
}

namespace detail {

inline constexpr std::size_t gguf_alignment = 32;

/// 32 neighbours in a row, as multiples of one scale.
struct Q8Block {
  static constexpr std::size_t size = 32;

  Float16 scale;
  std::array<std::int8_t, size> multiples;
};
static_assert(sizeof(Q8Block) == 34);

Q8Block quantize_q8(const float* values);
std::size_t gguf_bytes(ExportType type, std::size_t count);

/// Builds all that comes before the tensors' rows.
class GgufHeader {
 public:
  void add_text(std::string_view key, std::string_view text) { add(key, std::string(text)); }
  void add_size(std::string_view key, std::size_t size);
  void add_integer(std::string_view key, std::int32_t integer) { add(key, integer); }
  void add_number(std::string_view key, double number) { add(key, static_cast<float>(number)); }
  void add_flag(std::string_view key, bool flag) { add(key, flag); }

  template <class T>
  void add_list(std::string_view key, const std::vector<T>& values) {
    start_entry(key, list_type);
    put(metadata_, type_of<T>());
    put(metadata_, std::uint64_t{values.size()});
    for (const T& value : values) {
      put(metadata_, value);
    }
  }

  /// A tensor with one row is a vector. Rows follow the header in the order of these calls.
  void add_tensor(const std::string& name, ExportType type, std::size_t rows, std::size_t columns,
                  std::size_t matrices = 1);

  std::size_t tensors() const { return tensor_count_; }

  std::string bytes() const;

 private:
  static constexpr std::uint32_t list_type = 9;

  template <class T>
  static constexpr std::uint32_t type_of() {
    constexpr std::array matches{std::is_same_v<T, std::uint32_t>, std::is_same_v<T, std::int32_t>,
                                 std::is_same_v<T, float>, std::is_same_v<T, bool>,
                                 std::is_same_v<T, std::string>};
    constexpr auto place = std::find(matches.begin(), matches.end(), true) - matches.begin();
    static_assert(place < 5);
    return 4 + static_cast<std::uint32_t>(place);  // GGUF numbers them from 4, in this order.
  }

  template <class T>
  static void put(std::string& out, const T& value) {
    if constexpr (std::is_same_v<T, std::string>) {
      put(out, std::uint64_t{value.size()});
      out += value;
    } else {
      out.append(reinterpret_cast<const char*>(&value), sizeof value);
    }
  }

  void start_entry(std::string_view key, std::uint32_t type);

  template <class T>
  void add(std::string_view key, const T& value) {
    start_entry(key, type_of<T>());
    put(metadata_, value);
  }

  std::string metadata_;
  std::string tensors_;
  std::uint64_t entry_count_ = 0;
  std::uint64_t tensor_count_ = 0;
  std::size_t data_bytes_ = 0;
};

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/export/gguf_file.ipp"
#endif
