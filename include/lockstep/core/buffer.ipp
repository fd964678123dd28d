#pragma once

#include <cstring>
#include <utility>

#include "lockstep/core/buffer.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Address Address::operator+(std::size_t count) const {
  const std::size_t bytes = count * size_of(dtype);
  return {dtype, memory != nullptr ? memory + bytes : nullptr, disk, offset + bytes};
}

LOCKSTEP_INLINE void Address::read(void* to, std::size_t count) const {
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

LOCKSTEP_INLINE void Address::write(const void* from, std::size_t count) const {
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

LOCKSTEP_INLINE Buffer::Buffer(std::size_t count, DType dtype, Category category,
                               std::shared_ptr<Disk> disk)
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

LOCKSTEP_INLINE void Buffer::count(MemoryBytes& total) const {
  if (storage_) {
    storage_->count(total);
  }
}

}  // namespace lockstep::detail
