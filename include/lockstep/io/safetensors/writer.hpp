#pragma once

#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/data/staging.hpp"
#include "lockstep/io/safetensors/header.hpp"

namespace lockstep::detail {

struct TensorSpec {
  std::string name = {};
  DType dtype = DType::float32;
  std::vector<std::size_t> shape = {};

  std::size_t bytes() const { return tensor_bits(shape, 8 * size_of(dtype), "tensor " + name) / 8; }
};

/// The length and JSON header of a file that holds `tensors` in this order. It depends on nothing
/// else, so equal weights give equal files.
std::string safetensors_header(const std::vector<TensorSpec>& tensors);

/// Writes a safetensors file from pieces, so that no tensor need ever be whole in memory. Nothing
/// at `path` changes until `commit`.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const std::filesystem::path& path, const std::vector<TensorSpec>& tensors);

  /// The next bytes of the tensors, in the order given. A piece may end anywhere.
  void append(std::span<const std::byte> bytes);

  void commit();

 private:
  AtomicFile out_;
  Range unwritten_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/safetensors/writer.ipp"
#endif
