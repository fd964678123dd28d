#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/io/safetensors/header.hpp"

namespace lockstep::detail {

/// The tensors of a safetensors file or of a model folder, sharded or not. Opening reads only the
/// headers, and `read` only the elements asked for, so a rank reads just its own shard. Any number
/// of threads may read at once. The files stay open, so replacing one by a rename is safe.
/// Rewriting one in place is an error.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::filesystem::path& path) : name_(path.string()) {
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

  /// The path of the file, or of the index of its shards.
  const std::string& name() const { return name_; }
  const std::map<std::string, StoredTensor>& tensors() const { return header_.tensors; }
  const SafetensorsMetadata& metadata() const { return header_.metadata; }

  /// Null if there is no such tensor.
  const StoredTensor* find(const std::string& name) const {
    const auto found = header_.tensors.find(name);
    return found == header_.tensors.end() ? nullptr : &found->second;
  }

  const StoredTensor& at(const std::string& name) const {
    const StoredTensor* tensor = find(name);
    if (tensor == nullptr) {
      fail(name_, " has no tensor ", name);
    }
    return *tensor;
  }

  /// The path of the file that holds a tensor.
  const std::string& file_of(const std::string& name) const { return files_[at(name).file].name(); }

  /// Text that is the same for two readers only if they opened the very same files.
  const std::string& version() const { return version_; }

  /// Fills `out` with a tensor's bytes as they are stored, from its byte `first` on.
  void read_bytes(const StoredTensor& tensor, std::size_t first, std::span<std::byte> out) const {
    files_[tensor.file].read(tensor.bytes.begin + first, out);
    require_unchanged(tensor.file);
  }

  /// Fills `out` with these elements of the flattened tensor, as `dtype`. Any floating-point type
  /// converts to any other; integers are read only as they are stored.
  void read(const std::string& name, Range elements, DType dtype, std::span<std::byte> out) const {
    const StoredTensor& tensor = at(name);
    const File& file = files_[tensor.file];
    if (!tensor.dtype ||
        (*tensor.dtype != dtype && !(converts(*tensor.dtype) && converts(dtype)))) {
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

  template <class T>
  void read(const std::string& name, Range elements, std::span<T> out) const {
    read(name, elements, dtype_of<T>, std::as_writable_bytes(out));
  }

 private:
  static constexpr std::size_t buffer_elements = std::size_t{1} << 15U;

  static struct stat status_of(const File& file) {
    struct stat status {};
    if (::fstat(file.descriptor(), &status) != 0) {
      file.refuse("inspect", errno);
    }
    return status;
  }

  const File& open(const std::filesystem::path& path) {
    const File& file = files_.emplace_back(open_regular(path));
    const struct stat& status = opened_as_.emplace_back(status_of(file));
    version_ += concat(status.st_ino, ' ', status.st_size, ' ', status.st_ctim.tv_sec, ' ',
                       status.st_ctim.tv_nsec, '\n');
    return file;
  }

  /// Renaming or removing a file changes its ctime, but only writing changes its mtime.
  void require_unchanged(std::size_t file) const {
    const struct stat now = status_of(files_[file]);
    const struct stat& then = opened_as_[file];
    if (now.st_size != then.st_size || now.st_mtim.tv_sec != then.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != then.st_mtim.tv_nsec) {
      fail(files_[file].name(), " was rewritten while it was being read. Try again");
    }
  }

  static bool converts(DType dtype) {
    return dtype == DType::float32 || dtype == DType::float64 || dtype == DType::bfloat16 ||
           dtype == DType::float16;
  }

  /// Goes through float32, as PyTorch does. That rounds twice only from float64 to 16 bits.
  template <class From, class To>
  void read_converted(const StoredTensor& tensor, std::size_t first,
                      std::span<std::byte> out) const {
    const std::size_t count = out.size() / sizeof(To);
    std::vector<From> buffer(std::min(count, buffer_elements));
    for_each_window({0, count}, buffer_elements, [&](Range window) {
      const std::span<From> stored(buffer.data(), window.size());
      read_bytes(tensor, first + window.begin * sizeof(From), std::as_writable_bytes(stored));
      std::byte* target = out.data() + window.begin * sizeof(To);
      for (std::size_t index = 0; index < stored.size(); ++index) {
        const auto value = static_cast<To>(static_cast<float>(stored[index]));
        std::memcpy(target + index * sizeof(To), &value, sizeof(To));
      }
    });
  }

  /// Only the name is checked: the hub's cache makes every file a link to somewhere else.
  static bool stays_in_folder(const std::string& name) {
    const std::filesystem::path path = name;
    return !name.empty() && name.find('\0') == std::string::npos && path.is_relative() &&
           std::find(path.begin(), path.end(), "..") == path.end();
  }

  void open_shards(const std::filesystem::path& index_path) {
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

  std::string name_;
  std::vector<File> files_;
  std::vector<struct stat> opened_as_;
  std::string version_;
  SafetensorsHeader header_;
};

}  // namespace lockstep::detail
