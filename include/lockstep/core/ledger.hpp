#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <list>
#include <mutex>

#include "lockstep/core/arena.hpp"

namespace lockstep {

/// Bytes of memory, by what they hold.
struct MemoryBytes {
  std::size_t params = 0;
  std::size_t grads = 0;
  std::size_t optimizer = 0;    ///< Master weights and the update rule's state.
  std::size_t activations = 0;  ///< Tensors other than parameters and their gradients.
  std::size_t buffers = 0;      ///< Working space of kernels, collectives and the disk.

  std::size_t total() const { return params + grads + optimizer + activations + buffers; }
  bool operator==(const MemoryBytes&) const = default;
};

/// What one rank has allocated.
struct MemoryUsage {
  MemoryBytes live;
  MemoryBytes highest;   ///< The most that each category has held, each at its own moment.
  std::size_t peak = 0;  ///< The most that all of them have held at once.
};

namespace detail {

enum class Category : std::uint8_t { params, grads, optimizer, activations, buffers };

inline std::size_t& entry(MemoryBytes& bytes, Category category) {
  constexpr std::array entries{&MemoryBytes::params, &MemoryBytes::grads, &MemoryBytes::optimizer,
                               &MemoryBytes::activations, &MemoryBytes::buffers};
  return bytes.*entries.at(static_cast<std::size_t>(category));
}

/// One rank's account of memory, and its arena. Every `Storage` reports here, so the figures are
/// measured. It is locked because a rank's helper threads use it, and tensors may outlive the rank.
class Ledger {
 public:
  void charge(Category category, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    const std::size_t held = entry(usage_.live, category) += bytes;
    entry(usage_.highest, category) = std::max(entry(usage_.highest, category), held);
    if (usage_.live.total() > usage_.peak) {
      usage_.peak = usage_.live.total();
      at_peak_ = usage_.live;
    }
  }

  void refund(Category category, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    entry(usage_.live, category) -= bytes;
  }

  MemoryUsage usage() const {
    const std::lock_guard lock(mutex_);
    return usage_;
  }

  /// What was live at the moment of the peak.
  MemoryBytes at_peak() const {
    const std::lock_guard lock(mutex_);
    return at_peak_;
  }

  void reset_peak() {
    const std::lock_guard lock(mutex_);
    usage_.highest = at_peak_ = usage_.live;
    usage_.peak = usage_.live.total();
  }

  std::byte* allocate(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    return arena_.allocate(bytes);
  }

  void deallocate(const std::byte* block, std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    arena_.deallocate(block, bytes);
  }

  /// For a dry run: `bytes` of addresses that may be read and written, but that all callers share.
  std::byte* stand_in(std::size_t bytes) {
    const std::lock_guard lock(mutex_);
    const std::size_t largest = stand_ins_.empty() ? 0 : stand_ins_.back().size();
    if (stand_ins_.empty() || bytes > largest) {
      stand_ins_.emplace_back(std::max({bytes, largest + largest / 2, huge_page}),
                              Mapping::Use::sparse);
    }
    return stand_ins_.back().data();
  }

 private:
  mutable std::mutex mutex_;
  MemoryUsage usage_;
  MemoryBytes at_peak_;
  Arena arena_;
  std::list<Mapping> stand_ins_;
};

}  // namespace detail
}  // namespace lockstep
