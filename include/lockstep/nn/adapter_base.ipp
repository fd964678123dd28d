#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/adapter_base.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE AdapterBase::AdapterBase(const std::vector<Parameter>& parameters) {
  entries_.reserve(parameters.size());
  for (const Parameter& parameter : parameters) {
    members_.insert(&state_of(parameter));
    entries_.emplace_back(parameter);
  }
}

LOCKSTEP_INLINE bool AdapterBase::contains(const Parameter& parameter) const {
  return members_.contains(&state_of(parameter));
}

LOCKSTEP_INLINE void AdapterBase::note_new_values() {
  for (Entry& entry : entries_) {
    entry = Entry(entry.parameter);
  }
}

LOCKSTEP_INLINE AdapterBase::Identity AdapterBase::identity() {
  Identity all;
  for (Entry& entry : entries_) {
    entry.read();
    BaseType type = packing_of(entry.parameter).type;
    if (type == BaseType::bf16 && entry.fits_bf16) {
      type = BaseType::f32;  // The two give the same bits, so a run may change between them.
    }
    all.hash = step(step(all.hash, entry.hash), static_cast<std::uint64_t>(type));
    all.rounded_to = std::max(all.rounded_to, type);
  }
  return all;
}

LOCKSTEP_INLINE BaseType AdapterBase::rounded_to() {
  BaseType narrowest = BaseType::f32;
  for (const Entry& entry : entries_) {
    narrowest = std::max(narrowest, packing_of(entry.parameter).type);
  }
  return narrowest == BaseType::bf16 ? identity().rounded_to : narrowest;
}

LOCKSTEP_INLINE std::uint64_t AdapterBase::step(std::uint64_t hash, std::uint64_t word) {
  hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
  return hash ^ (hash >> 29U);
}

LOCKSTEP_INLINE AdapterBase::Entry::Entry(const Parameter& of)
    : parameter(of), source(state_of(of).source), count(of.numel()), dtype(of.dtype()) {
  const bool in_memory = Access::values(of).storage != nullptr;
  if (in_memory) {
    source.loader = [&of](Range range, DType type, void* out) {
      std::copy_n(Access::stored_bytes(of) + range.begin * size_of(type),
                  range.size() * size_of(type), static_cast<std::byte*>(out));
    };
  }
  if (in_memory || !source.shards.expired()) {
    count = stored_size(of);
    read();
  }
}

LOCKSTEP_INLINE void AdapterBase::Entry::read() {
  if (is_read) {
    return;
  }
  constexpr std::size_t window_size = std::size_t{1} << 15U;
  constexpr std::uint64_t lost_in_bf16 = 0x0000ffff0000ffffU;  // Of two floats.
  std::vector<std::uint64_t> words;
  std::uint64_t any_bits = 0;
  hash = count;
  for_each_window({0, count}, window_size, [&](Range window) {
    words.assign(ceil_div(window.size() * size_of(dtype), sizeof(std::uint64_t)), 0);
    source.fill(window, dtype, words.data());
    for (const std::uint64_t word : words) {
      hash = step(hash, word);
      any_bits |= word;
    }
  });
  fits_bf16 = (any_bits & lost_in_bf16) == 0;
  source.forget_loader();
  is_read = true;
}

}  // namespace lockstep::detail
