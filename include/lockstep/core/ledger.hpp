#pragma once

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

std::size_t& entry(MemoryBytes& bytes, Category category);

/// One rank's account of memory, and its arena. Every `Storage` reports here, so the figures are
/// measured. It is locked because a rank's helper threads use it, and tensors may outlive the rank.
class Ledger {
 public:
  void charge(Category category, std::size_t bytes);
  void refund(Category category, std::size_t bytes);
  MemoryUsage usage() const;

  /// What was live at the moment of the peak.
  MemoryBytes at_peak() const;

  void reset_peak();
  std::byte* allocate(std::size_t bytes);
  void deallocate(const std::byte* block, std::size_t bytes);

  /// For a dry run: `bytes` of addresses that may be read and written, but that all callers share.
  std::byte* stand_in(std::size_t bytes);

 private:
  mutable std::mutex mutex_;
  MemoryUsage usage_;
  MemoryBytes at_peak_;
  Arena arena_;
  std::list<Mapping> stand_ins_;
};

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/ledger.ipp"
#endif
