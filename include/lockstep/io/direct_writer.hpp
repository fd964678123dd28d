#pragma once

// Writes a large file quickly. Filling fresh pages of the page cache is slower than a good disk,
// and pushes other files out. So the bytes go straight to the disk for as long as that keeps up,
// and only what is left goes to the page cache, where a slow disk can take its time.

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>

#include "lockstep/core/file.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep::detail {

class DirectWriter {
 public:
  /// The disk keeps up while it is at most `grace` seconds behind `bytes_per_second`.
  struct Pace {
    double bytes_per_second = 1e9;
    double grace = 0.25;
  };

  /// A file up to this size stays in the page cache, and needs no buffer.
  static constexpr std::size_t cached_bytes = std::size_t{16} << 20U;

  explicit DirectWriter(File file) : DirectWriter(std::move(file), Pace()) {}
  DirectWriter(File file, Pace pace) : file_(std::move(file)), pace_(pace) {}

  void append(std::span<const std::byte> bytes) {
    while (!bytes.empty()) {
      if (written_ == cached_bytes && !buffer_) {
        buffer_.emplace(window + alignment);
        set_direct(true);
      }
      const std::size_t room = window - (written_ + filled_) % window;
      const std::span piece = bytes.first(std::min(bytes.size(), room));
      bytes = bytes.subspan(piece.size());
      if (direct_) {
        std::copy(piece.begin(), piece.end(), aligned() + filled_);
        filled_ += piece.size();
      } else {
        write_cached(piece);
      }
      if (filled_ == window) {
        write_window();
      }
    }
  }

  /// Writes what is left in the buffer. It does not wait for the disk.
  void finish() {
    if (direct_) {
      set_direct(false);
      write_cached({aligned(), std::exchange(filled_, 0)});
    }
  }

 private:
  static constexpr std::size_t window = std::size_t{1} << 20U;
  static constexpr std::size_t alignment = 4096;

  std::byte* aligned() const {
    std::byte* const start = buffer_->data();
    return start + (alignment - reinterpret_cast<std::uintptr_t>(start) % alignment);
  }

  /// Not every file system allows it.
  void set_direct(bool wanted) {
    direct_ = ::fcntl(file_.descriptor(), F_SETFL, wanted ? O_DIRECT : 0) == 0 && wanted;
  }

  void write_cached(std::span<const std::byte> bytes) {
    file_.write(written_, bytes);
    written_ += bytes.size();
  }

  /// If that fails, the page cache either takes the window or gives the true cause.
  void write_window() {
    const auto start = std::chrono::steady_clock::now();
    if (std::cmp_equal(
            ::pwrite(file_.descriptor(), aligned(), window, static_cast<off_t>(written_)),
            window)) {
      written_ += std::exchange(filled_, 0);
    }
    behind_ += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count() -
               window / pace_.bytes_per_second;
    if (filled_ != 0 || behind_ > pace_.grace) {
      finish();
    }
  }

  File file_;
  Pace pace_;
  std::optional<Scratch<std::byte>> buffer_;
  std::size_t written_ = 0;
  std::size_t filled_ = 0;  // Of the buffer.
  bool direct_ = false;
  double behind_ = 0;  // In seconds.
};

}  // namespace lockstep::detail
