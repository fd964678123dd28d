#pragma once

#include <nlohmann/json.hpp>
#include <type_traits>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/io/safetensors/reader.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE SafetensorsReader::SafetensorsReader(const std::filesystem::path& path)
    : name_(path.string()) {
  const std::filesystem::path whole = is_folder(path) ? path / "model.safetensors" : path;
  const std::filesystem::path index = path / "model.safetensors.index.json";
  if (!is_folder(path) || is_present(whole)) {
    name_ = whole.string();
    header_ = read_safetensors_header(open(whole));
  } else if (is_present(index)) {
    name_ = index.string();
    open_shards(index);
  } else {
    fail(name_, " has neither model.safetensors nor model.safetensors.index.json",
         is_present(path / "pytorch_model.bin")
             ? ". To convert its pytorch_model.bin, load it in transformers and save it again."
             : "");
  }
}

LOCKSTEP_INLINE const StoredTensor* SafetensorsReader::find(const std::string& name) const {
  const auto found = header_.tensors.find(name);
  return found == header_.tensors.end() ? nullptr : &found->second;
}

LOCKSTEP_INLINE const StoredTensor& SafetensorsReader::at(const std::string& name) const {
  const StoredTensor* tensor = find(name);
  if (tensor == nullptr) {
    fail(name_, " has no tensor ", name);
  }
  return *tensor;
}

LOCKSTEP_INLINE void SafetensorsReader::read_bytes(const StoredTensor& tensor, std::size_t first,
                                                   std::span<std::byte> out) const {
  files_[tensor.file].read(tensor.bytes.begin + first, out);
  require_unchanged(tensor.file);
}

LOCKSTEP_INLINE void SafetensorsReader::read(const std::string& name, Range elements, DType dtype,
                                             std::span<std::byte> out) const {
  const StoredTensor& tensor = at(name);
  const File& file = files_[tensor.file];
  if (!tensor.dtype || (*tensor.dtype != dtype && !(converts(*tensor.dtype) && converts(dtype)))) {
    fail(file.name(), ": tensor ", name, " is ", tensor.type, ", and cannot be read as ", dtype);
  }
  if (elements.begin > elements.end || elements.end > tensor.count ||
      out.size() != elements.size() * size_of(dtype)) {
    fail(file.name(), ": cannot read elements ", elements.begin, " to ", elements.end,
         " of tensor ", name, ", which has ", tensor.count, ", into ", out.size(), " bytes of ",
         dtype);
  }
  const std::size_t first = elements.begin * size_of(*tensor.dtype);
  if (*tensor.dtype == dtype) {
    read_bytes(tensor, first, out);
    return;
  }
  dispatch_held(*tensor.dtype, [&]<class From>(From) {
    dispatch_held(dtype, [&]<class To>(To) { read_converted<From, To>(tensor, first, out); });
  });
}

LOCKSTEP_INLINE const File& SafetensorsReader::open(const std::filesystem::path& path) {
  const File& file = files_.emplace_back(open_regular(path));
  const struct stat& status = opened_as_.emplace_back(status_of(file));
  version_ += concat(status.st_ino, ' ', status.st_size, ' ', status.st_ctim.tv_sec, ' ',
                     status.st_ctim.tv_nsec, '\n');
  return file;
}

LOCKSTEP_INLINE void SafetensorsReader::require_unchanged(std::size_t file) const {
  const struct stat now = status_of(files_[file]);
  const struct stat& then = opened_as_[file];
  if (now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
      now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
    fail(files_[file].name(), " was rewritten while it was being read. Try again");
  }
}

LOCKSTEP_INLINE bool SafetensorsReader::converts(DType dtype) {
  return dtype == DType::float32 || dtype == DType::float64 || dtype == DType::bfloat16 ||
         dtype == DType::float16;
}

LOCKSTEP_INLINE bool SafetensorsReader::stays_in_folder(const std::string& name) {
  const std::filesystem::path path = name;
  return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
         std::find(path.begin(), path.end(), "..") == path.end();
}

LOCKSTEP_INLINE void SafetensorsReader::open_shards(const std::filesystem::path& index_path) {
  const Json index = read_json(index_path);
  const Json& weight_map = member(index, "weight_map");
  if (!weight_map.is_object()) {
    fail(name_, " has no weight_map from tensors to files");
  }
  std::map<std::string, std::vector<std::string>> shards;
  for (const auto& [tensor, shard] : weight_map.get_ref<const Json::object_t&>()) {
    if (!shard.is_string() || !stays_in_folder(shard.get<std::string>())) {
      fail(name_, " puts tensor ", excerpt(tensor), " in ", brief(shard),
           ", which is not a file inside its folder");
    }
    shards[shard.get<std::string>()].push_back(tensor);
  }
  for (const auto& [shard, names] : shards) {
    const File& file = open(index_path.parent_path() / shard);
    SafetensorsHeader header = read_safetensors_header(file);
    header_.metadata.merge(header.metadata);
    for (const std::string& name : names) {
      auto entry = header.tensors.extract(name);
      if (entry.empty()) {
        fail(file.name(), " has no tensor ", excerpt(name), ", though ", name_, " puts it there");
      }
      entry.mapped().file = files_.size() - 1;
      header_.tensors.insert(std::move(entry));
    }
  }
}

}  // namespace lockstep::detail
