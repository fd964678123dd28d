#pragma once

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <span>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/io/safetensors/header.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::size_t tensor_bits(const std::vector<std::size_t>& shape,
                                        std::size_t element_bits, const std::string& what) {
  std::size_t bits = element_bits;
  for (const std::size_t size : shape) {
    if (__builtin_mul_overflow(bits, size, &bits)) {
      fail(what, " has shape ", brief(shape), ", whose size overflows 64 bits");
    }
  }
  return bits;
}

LOCKSTEP_INLINE std::vector<std::size_t> parse_sizes(const Json& entry, const char* key,
                                                     const std::string& what) {
  const Json& list = member(entry, key);
  const auto is_size = [](const Json& value) { return value.is_number_unsigned(); };
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_size)) {
    fail(what, " has ", key, " ", brief(list), ", not a list of whole numbers from 0");
  }
  return list.get<std::vector<std::size_t>>();
}

/// `data` is the part of the file after the header.
inline StoredTensor parse_stored_tensor(const Json& entry, Range data, const std::string& what) {
  const Json& spelling = member(entry, "dtype");
  const std::string name = spelling.is_string() ? spelling.get<std::string>() : "";
  const auto* type = std::find_if(safetensors_types.begin(), safetensors_types.end(),
                                  [&](const SafetensorsType& known) { return known.name == name; });
  if (type == safetensors_types.end()) {
    fail(what, " has the unknown dtype ", brief(spelling));
  }
  std::vector<std::size_t> shape = parse_sizes(entry, "shape", what);
  const std::vector<std::size_t> offsets = parse_sizes(entry, "data_offsets", what);
  if (offsets.size() != 2 || offsets[0] > offsets[1]) {
    fail(what, " has data_offsets ", brief(offsets), ", not a beginning and an end");
  }
  const std::size_t bits = tensor_bits(shape, type->bits, what);
  if (bits % 8 != 0 || bits / 8 != offsets[1] - offsets[0]) {
    fail(what, " is ", name, " of shape ", brief(shape), ", which does not match its ",
         offsets[1] - offsets[0], " bytes");
  }
  if (offsets[1] > data.size()) {
    fail(what, " ends at byte ", offsets[1], " of the data, but there are only ", data.size(),
         ". The file is truncated; fetch or copy it again.");
  }
  return {.type = type->name,
          .dtype = type->dtype,
          .shape = std::move(shape),
          .count = bits / type->bits,
          .bytes = {data.begin + offsets[0], data.begin + offsets[1]}};
}

inline SafetensorsMetadata parse_metadata(const Json& entry, const std::string& path) {
  const auto is_string = [](const Json& value) { return value.is_string(); };
  if (entry.is_null()) {
    return {};
  }
  if (!entry.is_object() || !std::all_of(entry.begin(), entry.end(), is_string)) {
    fail(path, ": __metadata__ must map strings to strings, but is ", brief(entry));
  }
  return entry.get<SafetensorsMetadata>();
}

inline void check_tiling(const SafetensorsHeader& header, Range data, const std::string& path) {
  std::multimap<std::pair<std::size_t, std::size_t>, std::string_view> in_order;
  for (const auto& [name, tensor] : header.tensors) {
    in_order.emplace(std::pair{tensor.bytes.begin, tensor.bytes.end}, name);
  }
  std::size_t covered = data.begin;
  for (const auto& [bytes, name] : in_order) {
    if (bytes.first != covered) {
      fail(path, ": tensor ", excerpt(name), " starts at byte ", bytes.first - data.begin,
           " of the data instead of ", covered - data.begin, ", so it ",
           bytes.first < covered ? "overlaps another" : "leaves a hole");
    }
    covered = bytes.second;
  }
  if (covered != data.end) {
    fail(path, " has ", data.end - covered, " trailing bytes that belong to no tensor");
  }
}

LOCKSTEP_INLINE SafetensorsHeader read_safetensors_header(const File& file) {
  const std::string& path = file.name();
  const std::size_t size = file.size();
  std::uint64_t length = 0;
  if (size < sizeof length) {
    fail(path, " is truncated: it has ", size, " bytes, too few for a safetensors file");
  }
  file.read(0, std::as_writable_bytes(std::span{&length, 1}));
  if (length > max_json_bytes) {
    refuse_foreign_format(read_head(file, 64), path);
    fail(path, " is corrupt or not a safetensors file: it claims a header of ", length,
         " bytes, past the limit of ", max_json_bytes);
  }
  const Range data{sizeof length + length, size};
  if (data.begin > size) {
    fail(path, " is truncated: its header takes ", data.begin, " bytes, but it has ", size);
  }
  std::string text(length, '\0');
  file.read(sizeof length, std::as_writable_bytes(std::span{text}));

  const std::string source = "the header of " + path;
  const Json json = parse_json(text, source);
  if (!json.is_object()) {
    fail(source, " must be a JSON object, but is ", brief(json));
  }
  if (check_json_limits(text, source) != json.size()) {
    fail(source, " names a tensor twice");
  }
  SafetensorsHeader header;
  for (const auto& [name, entry] : json.get_ref<const Json::object_t&>()) {
    if (name == "__metadata__") {
      header.metadata = parse_metadata(entry, path);
    } else {
      header.tensors[name] = parse_stored_tensor(entry, data, path + ": tensor " + excerpt(name));
    }
  }
  check_tiling(header, data, path);
  return header;
}

}  // namespace lockstep::detail
