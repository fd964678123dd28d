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
  /// Weights that are still in their file are read only if `hash` is called. Sharding forgets where
  /// they came from, so that is kept here.
  explicit AdapterBase(const std::vector<Parameter>& parameters) {
    for (const Parameter& parameter : parameters) {
      const ParameterState& state = state_of(parameter);
      members_.insert(&state);
      Entry entry{state.source, parameter.numel(), parameter.dtype()};
      if (Access::values(parameter).storage) {
        entry.source.loader = [&parameter](Range range, DType dtype, void* out) {
          std::copy_n(Access::bytes(parameter) + range.begin * size_of(dtype),
                      range.size() * size_of(dtype), static_cast<std::byte*>(out));
        };
        entry.read();
      } else if (!state.source.shards.expired()) {
        entry.read();  // All ranks must read it together, as they now can.
      }
      entries_.push_back(entry);
    }
  }

  bool contains(const Parameter& parameter) const {
    return members_.contains(&state_of(parameter));
  }

  /// Of every value, before any rounding to a narrower type. The first call reads them all.
  std::uint64_t hash() {
    std::uint64_t all = 0;
    for (Entry& entry : entries_) {
      entry.read();
      all = step(all, entry.hash);
    }
    return all;
  }

 private:
  /// One to one in each argument, so a change to any one word changes the result.
  static std::uint64_t step(std::uint64_t hash, std::uint64_t word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15U;
    return hash ^ (hash >> 29U);
  }

  struct Entry {
    Source source;
    std::size_t count = 0;
    DType dtype = DType::float32;
    std::uint64_t hash = 0;
    bool is_read = false;

    void read() {
      if (is_read) {
        return;
      }
      constexpr std::size_t window_size = std::size_t{1} << 15U;
      std::vector<std::uint64_t> words;
      hash = count;
      for_each_window({0, count}, window_size, [&](Range window) {
        words.assign(ceil_div(window.size() * size_of(dtype), sizeof(std::uint64_t)), 0);
        source.fill(window, dtype, words.data());
        for (const std::uint64_t word : words) {
          hash = step(hash, word);
        }
      });
      source.forget_loader();
      is_read = true;
    }
  };

  std::unordered_set<const ParameterState*> members_;
  std::vector<Entry> entries_;
};

}  // namespace lockstep::detail
