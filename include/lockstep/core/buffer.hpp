#pragma once

#include <cstddef>
#include <cstring>
#include <memory>
#include <utility>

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

  Address operator+(std::size_t count) const {
    const std::size_t bytes = count * size_of(dtype);
    return {dtype, memory != nullptr ? memory + bytes : nullptr, disk, offset + bytes};
  }

  void read(void* to, std::size_t count) const {
    if (dry_run()) {
      return;
    }
    if (disk != nullptr) {
      const Timed timed(Activity::disk, "read");
      disk->file().read(offset, {static_cast<std::byte*>(to), count * size_of(dtype)});
    } else if (count != 0) {
      std::memcpy(to, memory, count * size_of(dtype));
    }
  }

  void write(const void* from, std::size_t count) const {
    if (dry_run()) {
      return;
    }
    if (disk != nullptr) {
      const Timed timed(Activity::disk, "write");
      disk->file().write(offset, {static_cast<const std::byte*>(from), count * size_of(dtype)});
    } else if (count != 0) {
      std::memcpy(memory, from, count * size_of(dtype));
    }
  }
};

/// An array that lasts from step to step: in memory, or on `disk` if there is one. It starts as
/// zeros. Copies refer to the same elements.
class Buffer {
 public:
  Buffer() = default;
  Buffer(std::size_t count, DType dtype, Category category, std::shared_ptr<Disk> disk = nullptr)
      : disk_(std::move(disk)), start_{.dtype = dtype, .disk = disk_.get()} {
    const std::size_t bytes = count * size_of(dtype);
    if (disk_) {
      start_.offset = disk_->reserve(bytes);
    } else {
      storage_ = std::make_shared<Storage>(bytes, category, Lifetime::lasting);
      start_.memory = storage_->acquire();
      std::memset(start_.memory, 0, dry_run() ? 0 : bytes);
    }
  }

  explicit operator bool() const { return static_cast<bool>(start_); }
  Address at(std::size_t index) const { return start_ + index; }
  const std::shared_ptr<Storage>& storage() const { return storage_; }

  void count(MemoryBytes& total) const {
    if (storage_) {
      storage_->count(total);
    }
  }

 private:
  std::shared_ptr<Disk> disk_;
  std::shared_ptr<Storage> storage_;
  Address start_;
};

}  // namespace lockstep::detail
