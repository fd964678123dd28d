#pragma once

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/io/safetensors/writer.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string safetensors_header(const std::vector<TensorSpec>& tensors) {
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

LOCKSTEP_INLINE SafetensorsWriter::SafetensorsWriter(const std::filesystem::path& path,
                                                     const std::vector<TensorSpec>& tensors)
    : out_(path) {
  const std::string header = safetensors_header(tensors);
  out_.file().write(0, std::as_bytes(std::span{header}));
  unwritten_ = {header.size(), header.size()};
  for (const TensorSpec& tensor : tensors) {
    unwritten_.end += tensor.bytes();
  }
}

LOCKSTEP_INLINE void SafetensorsWriter::append(std::span<const std::byte> bytes) {
  if (bytes.size() > unwritten_.size()) {
    fail("cannot write ", out_.file().name(), ": got ", bytes.size(),
         " bytes, but its tensors have room for ", unwritten_.size(), " more");
  }
  out_.file().write(unwritten_.begin, bytes);
  unwritten_.begin += bytes.size();
}

LOCKSTEP_INLINE void SafetensorsWriter::commit() {
  if (!unwritten_.empty()) {
    fail("cannot finish ", out_.file().name(), ": ", unwritten_.size(),
         " bytes of its tensors were never written");
  }
  out_.commit();
}

}  // namespace lockstep::detail
