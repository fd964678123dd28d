#pragma once

#include <cstddef>
#include <memory>

#include "lockstep/core/disk.hpp"
#include "lockstep/core/dtype.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

/// A pointer to elements that are either in memory or on disk. A dry run moves none of them.
struct Address {
  DType dtype = DType::float32;
  std::byte* memory = nullptr;
  Disk* disk = nullptr;
  std::size_t offset = 0;  ///< In bytes, on the disk.

  explicit operator bool() const { return memory != nullptr || disk != nullptr; }

  Address operator+(std::size_t count) const;
  void read(void* to, std::size_t count) const;
  void write(const void* from, std::size_t count) const;
};

/// An array that lasts from step to step: in memory, or on `disk` if there is one. It starts as
/// zeros. Copies refer to the same elements.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::size_t count, DType dtype, Category category, std::shared_ptr<Disk> disk = nullptr);

  explicit operator bool() const { return static_cast<bool>(start_); }
  Address at(std::size_t index) const { return start_ + index; }
  const std::shared_ptr<Storage>& storage() const { return storage_; }

  void count(MemoryBytes& total) const;

 private:
  std::shared_ptr<Disk> disk_;
  std::shared_ptr<Storage> storage_;
  Address start_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/buffer.ipp"
#endif
