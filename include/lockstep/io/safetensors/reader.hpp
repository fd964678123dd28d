#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "lockstep/core/dtype.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/io/safetensors/header.hpp"

namespace lockstep::detail {

/// The tensors of a safetensors file or of a model folder, sharded or not. Opening reads only the
/// headers, and `read` only the elements asked for, so a rank reads just its own shard. Any number
/// of threads may read at once. The files stay open, so replacing one by a rename is safe.
/// Rewriting one in place is an error.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::filesystem::path& path);

  /// The path of the file, or of the index of its shards.
  const std::string& name() const { return name_; }
  const std::map<std::string, StoredTensor>& tensors() const { return header_.tensors; }
  const SafetensorsMetadata& metadata() const { return header_.metadata; }

  /// Null if there is no such tensor.
  const StoredTensor* find(const std::string& name) const;

  const StoredTensor& at(const std::string& name) const;

  /// The path of the file that holds a tensor.
  const std::string& file_of(const std::string& name) const { return files_[at(name).file].name(); }

  /// Text that is the same for two readers only if they opened the very same files.
  const std::string& version() const { return version_; }

  /// Fills `out` with a tensor's bytes as they are stored, from its byte `first` on.
  void read_bytes(const StoredTensor& tensor, std::size_t first, std::span<std::byte> out) const;

  /// Fills `out` with these elements of the flattened tensor, as `dtype`. Any floating-point type
  /// converts to any other; integers are read only as they are stored.
  void read(const std::string& name, Range elements, DType dtype, std::span<std::byte> out) const;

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

  const File& open(const std::filesystem::path& path);

  /// Renaming or removing a file changes its ctime, but only writing changes its mtime.
  void require_unchanged(std::size_t file) const;

  static bool converts(DType dtype);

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
  static bool stays_in_folder(const std::string& name);

  void open_shards(const std::filesystem::path& index_path);

  std::string name_;
  std::vector<File> files_;
  std::vector<struct stat> opened_as_;
  std::string version_;
  SafetensorsHeader header_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/safetensors/reader.ipp"
#endif
