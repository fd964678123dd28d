#pragma once

#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/channel.hpp"
#include "lockstep/dist/islands/message.hpp"
#include "lockstep/dist/islands/store.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE IslandStore::IslandStore(Group& teams, std::size_t islands,
                                         std::shared_ptr<Disk> disk)
    : teams_(teams), deal_(islands, teams.size()), disk_(std::move(disk)) {}

LOCKSTEP_INLINE void IslandStore::redeal(const Deal& deal) {
  for (Entry& entry : entries_) {
    if (entry.island == shared || deal.team_of(entry.island) == deal_.team_of(entry.island)) {
      continue;
    }
    IslandArray& array = entry.array;
    const std::size_t from = deal_.team_of(entry.island);
    const bool gives = teams_.rank() == from;
    const bool takes = teams_.rank() == deal.team_of(entry.island);
    if (takes) {
      entry.allocate();
    }
    const Scratch<std::byte> packet(packet_size * size_of(array.dtype));
    for_each_window({0, array.held.size()}, packet_size, [&](Range window) {
      if (gives) {
        array.entries.at(window.begin).read(packet.data(), window.size());
      }
      teams_.broadcast(packet.data(), window.size(), array.dtype, from, array.name, caller());
      if (takes) {
        array.entries.at(window.begin).write(packet.data(), window.size());
      }
    });
    if (gives) {
      array.entries = {};
    }
  }
  deal_ = deal;
}

LOCKSTEP_INLINE Buffer IslandStore::entries(std::size_t island, const Parameter& parameter,
                                            IslandArray array, bool stay_in_memory) {
  array.name = island == shared ? array.name : concat("island ", island, '/', array.name);
  std::vector<std::size_t>& own = by_parameter_[&state_of(parameter)];
  for (const std::size_t index : own) {
    if (const IslandArray& known = entries_[index].array; known.name == array.name) {
      if (known.held != array.held) {
        fail("the islands have state for another part of parameter ", parameter.name(),
             " than this rank has now. Construct all optimizers before the first step");
      }
      return known.entries;
    }
  }
  own.push_back(entries_.size());
  Entry& entry = entries_.push_back({island, std::move(array), stay_in_memory ? nullptr : disk_});
  if (island == shared || deal_.team_of(island) == teams_.rank()) {
    entry.allocate();
  }
  return entry.array.entries;
}

LOCKSTEP_INLINE std::vector<IslandArray> IslandStore::arrays(const Parameter& parameter) const {
  std::vector<IslandArray> found;
  if (const auto own = by_parameter_.find(&state_of(parameter)); own != by_parameter_.end()) {
    for (const std::size_t index : own->second) {
      const std::size_t island = entries_[index].island;
      const std::size_t team = island == shared ? 0 : deal_.team_of(island);
      IslandArray& array = found.emplace_back(entries_[index].array);
      array.counted = array.counted && team == teams_.rank();
      array.held = island == shared || team == teams_.rank() ? array.held : Range{};
    }
  }
  return found;
}

LOCKSTEP_INLINE std::size_t IslandStore::island_bytes() const {
  std::size_t bytes = 0;
  for (const Entry& entry : entries_) {
    if (entry.island == 0 && !entry.disk) {
      bytes += entry.array.held.size() * size_of(entry.array.dtype);
    }
  }
  return bytes;
}

LOCKSTEP_INLINE void IslandStore::count(MemoryBytes& total) const {
  for (const Entry& entry : entries_) {
    entry.array.entries.count(total);
  }
}

}  // namespace lockstep::detail
