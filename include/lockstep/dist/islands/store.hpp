#pragma once

// The arrays that islands keep from step to step, such as their residuals. Every rank lists them
// all, but only an island's own team has its entries. They move when the island does.

#include <cstddef>
#include <map>
#include <memory>
#include <vector>

#include "lockstep/comm/group.hpp"
#include "lockstep/dist/detail/island_hooks.hpp"
#include "lockstep/dist/islands/deal.hpp"

namespace lockstep::detail {

class IslandStore {
 public:
  /// In place of an island: every team has the same entries.
  static constexpr std::size_t shared = never;

  IslandStore(Group& teams, std::size_t islands, std::shared_ptr<Disk> disk);

  const Deal& deal() const { return deal_; }

  /// Gives the islands to other teams. Every team must call it.
  void redeal(const Deal& deal);

  /// The entries of an array, which is added as zeros if it is new. All teams must add the same
  /// arrays in the same order. Those that `stay_in_memory` are not offloaded.
  Buffer entries(std::size_t island, const Parameter& parameter, IslandArray array,
                 bool stay_in_memory = false);

  /// A parameter's arrays, each counted on one rank of the job.
  std::vector<IslandArray> arrays(const Parameter& parameter) const;

  /// The memory that this rank needs for one island.
  std::size_t island_bytes() const;

  void count(MemoryBytes& total) const;

 private:
  struct Entry {
    std::size_t island;
    IslandArray array;
    std::shared_ptr<Disk> disk;

    void allocate() { array.entries = {array.held.size(), array.dtype, Category::optimizer, disk}; }
  };

  Group& teams_;
  Deal deal_;
  std::shared_ptr<Disk> disk_;
  LightVector<Entry> entries_;
  std::map<const ParameterState*, std::vector<std::size_t>> by_parameter_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/islands/store.ipp"
#endif
