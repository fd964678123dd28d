#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>
#include <vector>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/json.hpp"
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
inline std::string safetensors_header(const std::vector<TensorSpec>& tensors) {
  Json header = Json::object();
  header["__metadata__"]["format"] = "pt";  // transformers looks for it.
  std::size_t offset = 0;
  for (const TensorSpec& tensor : tensors) {
    if (header.contains(tensor.name)) {
      fail("cannot save tensor ", tensor.name, ": that name is already taken");
    }
    const auto* type =
        std::find_if(safetensors_types.begin(), safetensors_types.end(),
                     [&](const SafetensorsType& known) { return known.dtype == tensor.dtype; });
    Json& entry = header[tensor.name];
    entry["dtype"] = std::string(type->name);
    entry["shape"] = tensor.shape;
    entry["data_offsets"] = std::vector{offset, offset + tensor.bytes()};
    offset += tensor.bytes();
  }
  std::string text;
  try {
    text = header.dump();
  } catch (const Json::exception& error) {
    fail("cannot save tensors whose names are not UTF-8: ", error.what());
  }
  const std::uint64_t length = round_up(text.size(), 8);
  text.resize(length, ' ');
  check_json_limits(text, "the safetensors header");  // Never write what cannot be read back.
  std::string bytes(sizeof length, '\0');
  std::memcpy(bytes.data(), &length, sizeof length);
  return bytes + text;
}

/// Writes a safetensors file from pieces, so that no tensor need ever be whole in memory. Nothing
/// at `path` changes until `commit`.
class SafetensorsWriter {
 public:
  SafetensorsWriter(const std::filesystem::path& path, const std::vector<TensorSpec>& tensors)
      : out_(path) {
    const std::string header = safetensors_header(tensors);
    out_.file().write(0, std::as_bytes(std::span{header}));
    unwritten_ = {header.size(), header.size()};
    for (const TensorSpec& tensor : tensors) {
      unwritten_.end += tensor.bytes();
    }
  }

  /// The next bytes of the tensors, in the order given. A piece may end anywhere.
  void append(std::span<const std::byte> bytes) {
    if (bytes.size() > unwritten_.size()) {
      fail("cannot write ", out_.file().name(), ": got ", bytes.size(),
           " bytes, but its tensors have room for ", unwritten_.size(), " more");
    }
    out_.file().write(unwritten_.begin, bytes);
    unwritten_.begin += bytes.size();
  }

  void commit() {
    if (!unwritten_.empty()) {
      fail("cannot finish ", out_.file().name(), ": ", unwritten_.size(),
           " bytes of its tensors were never written");
    }
    out_.commit();
  }

 private:
  AtomicFile out_;
  Range unwritten_;
};

}  // namespace lockstep::detail
