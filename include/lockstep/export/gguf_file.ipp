#pragma once

#include <cmath>

#include "lockstep/core/inline.hpp"
#include "lockstep/export/gguf_file.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Q8Block quantize_q8(const float* values) {
  float largest = 0;
  for (std::size_t index = 0; index < Q8Block::size; ++index) {
    largest = std::max(largest, std::abs(values[index]));
  }
  const float scale = largest / 127;
  const float inverse = std::isnormal(scale) ? 1 / scale : 0;
  Q8Block block{Float16(scale), {}};
  for (std::size_t index = 0; index < Q8Block::size; ++index) {
    block.multiples[index] = static_cast<std::int8_t>(std::round(values[index] * inverse));
  }
  return block;
}

LOCKSTEP_INLINE std::size_t gguf_bytes(ExportType type, std::size_t count) {
  return type == ExportType::q8_0 ? count / Q8Block::size * sizeof(Q8Block)
                                  : count * (type == ExportType::f32 ? 4 : 2);
}

LOCKSTEP_INLINE void GgufHeader::add_size(std::string_view key, std::size_t size) {
  add(key, static_cast<std::uint32_t>(size));
}

LOCKSTEP_INLINE void GgufHeader::add_tensor(const std::string& name, ExportType type,
                                            std::size_t rows, std::size_t columns,
                                            std::size_t matrices) {
  constexpr std::array<std::uint32_t, 4> ggml_types{0, 1, 30, 8};
  put(tensors_, name);
  const std::array<std::uint64_t, 3> shape{columns, rows, matrices};
  const std::uint32_t dimensions = matrices > 1 ? 3 : rows != 1 ? 2 : 1;
  put(tensors_, dimensions);
  for (std::uint32_t dimension = 0; dimension < dimensions; ++dimension) {
    put(tensors_, shape.at(dimension));
  }
  put(tensors_, ggml_types.at(static_cast<std::size_t>(type)));
  put(tensors_, std::uint64_t{data_bytes_});
  data_bytes_ += round_up(gguf_bytes(type, matrices * rows * columns), gguf_alignment);
  ++tensor_count_;
}

LOCKSTEP_INLINE std::string GgufHeader::bytes() const {
  std::string header = "GGUF";
  put(header, std::uint32_t{3});
  put(header, tensor_count_);
  put(header, entry_count_);
  header.append(metadata_).append(tensors_);
  header.resize(round_up(header.size(), gguf_alignment));
  return header;
}

LOCKSTEP_INLINE void GgufHeader::start_entry(std::string_view key, std::uint32_t type) {
  put(metadata_, std::string(key));
  put(metadata_, type);
  ++entry_count_;
}

}  // namespace lockstep::detail
