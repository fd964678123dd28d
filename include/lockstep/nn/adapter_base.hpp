#pragma once

// The frozen weights under a model's adapters. A checkpoint holds their hash in place of them.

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

  explicit AdapterBase(const std::vector<Parameter>& parameters);
  bool contains(const Parameter& parameter) const;

  /// For when other weights have been loaded into the same parameters.
  void note_new_values();

  /// The first call reads all the weights that are still in their file.
  Identity identity();

  /// `identity().rounded_to`, which needs the values only if the narrowest type is bf16.
  BaseType rounded_to();

 private:
  /// A bijection in each argument, so a change to any one word changes the result.
  static std::uint64_t step(std::uint64_t hash, std::uint64_t word);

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
    explicit Entry(const Parameter& of);

    void read();
  };

  std::unordered_set<const ParameterState*> members_;
  std::vector<Entry> entries_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/adapter_base.ipp"
#endif
