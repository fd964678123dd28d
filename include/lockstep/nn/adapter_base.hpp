#pragma once

// The frozen weights under a model's adapters. A checkpoint holds their hash in place of them.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <unordered_set>
#include <vector>

#include "lockstep/nn/parameter.hpp"

namespace lockstep::detail {

class AdapterBase {
 public:
  struct Identity {
    std::uint64_t hash = 0;               ///< Of every value, and of each type that rounds some.
    BaseType rounded_to = BaseType::f32;  ///< The narrowest of those types.
  };

  explicit AdapterBase(const std::vector<Parameter>& parameters) {
    entries_.reserve(parameters.size());
    for (const Parameter& parameter : parameters) {
      members_.insert(&state_of(parameter));
      entries_.emplace_back(parameter);
    }
  }

  bool contains(const Parameter& parameter) const {
    return members_.contains(&state_of(parameter));
  }

  /// For when other weights have been loaded into the same parameters.
  void note_new_values() {
    for (Entry& entry : entries_) {
      entry = Entry(entry.parameter);
    }
  }

  /// The first call reads all the weights that are still in their file.
  Identity identity() {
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

  /// `identity().rounded_to`, which needs the values only if the narrowest type is bf16.
  BaseType rounded_to() {
    BaseType narrowest = BaseType::f32;
    for (const Entry& entry : entries_) {
      narrowest = std::max(narrowest, packing_of(entry.parameter).type);
    }
    return narrowest == BaseType::bf16 ? identity().rounded_to : narrowest;
  }

 private:
  /// A bijection in each argument, so a change to any one word changes the result.
  static std::uint64_t step(std::uint64_t hash, std::uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 29U);
  }

  struct Entry {
    Parameter parameter;
    Source source;  // A copy, since sharding makes the parameter forget its own.
    std::size_t count;
    DType dtype;
    std::uint64_t hash = 0;
    bool fits_bf16 = true;
    bool is_read = false;

    /// Values in memory are read now, before they are packed or sharded. So are those in shards,
    /// which all ranks must read together.
    explicit Entry(const Parameter& of)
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

    void read() {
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
  };

  std::unordered_set<const ParameterState*> members_;
  std::vector<Entry> entries_;
};

}  // namespace lockstep::detail
