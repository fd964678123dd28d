#pragma once

#include <algorithm>
#include <array>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/ledger.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::size_t& entry(MemoryBytes& bytes, Category category) {
  constexpr std::array entries{&MemoryBytes::params, &MemoryBytes::grads, &MemoryBytes::optimizer,
                               &MemoryBytes::activations, &MemoryBytes::buffers};
  return bytes.*entries.at(static_cast<std::size_t>(category));
}

LOCKSTEP_INLINE void Ledger::charge(Category category, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const std::size_t held = entry(usage_.live, category) += bytes;
  entry(usage_.highest, category) = std::max(entry(usage_.highest, category), held);
  if (usage_.live.total() > usage_.peak) {
    usage_.peak = usage_.live.total();
    at_peak_ = usage_.live;
  }
}

LOCKSTEP_INLINE void Ledger::refund(Category category, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  entry(usage_.live, category) -= bytes;
}

LOCKSTEP_INLINE MemoryUsage Ledger::usage() const {
  const std::lock_guard lock(mutex_);
  return usage_;
}

LOCKSTEP_INLINE MemoryBytes Ledger::at_peak() const {
  const std::lock_guard lock(mutex_);
  return at_peak_;
}

LOCKSTEP_INLINE void Ledger::reset_peak() {
  const std::lock_guard lock(mutex_);
  usage_.highest = at_peak_ = usage_.live;
  usage_.peak = usage_.live.total();
}

LOCKSTEP_INLINE std::byte* Ledger::allocate(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  return arena_.allocate(bytes);
}

LOCKSTEP_INLINE void Ledger::deallocate(const std::byte* block, std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  arena_.deallocate(block, bytes);
}

LOCKSTEP_INLINE std::byte* Ledger::stand_in(std::size_t bytes) {
  const std::lock_guard lock(mutex_);
  const std::size_t largest = stand_ins_.empty() ? 0 : stand_ins_.back().size();
  if (stand_ins_.empty() || bytes > largest) {
    stand_ins_.emplace_back(std::max({bytes, largest + largest / 2, huge_page}),
                            Mapping::Use::sparse);
  }
  return stand_ins_.back().data();
}

}  // namespace lockstep::detail
