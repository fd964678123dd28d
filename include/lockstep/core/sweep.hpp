#pragma once

// A pass over several arrays in step, a window at a time, wherever each of them is. Arrays in
// memory are used in place, in windows that fit the cache. Those on disk go through two sets of
// frames: while one is computed on, the disk's thread writes the other back and reads the next.

#include <algorithm>
#include <array>
#include <cstddef>
#include <functional>
#include <future>
#include <list>
#include <span>
#include <vector>

#include "lockstep/core/buffer.hpp"

namespace lockstep::detail {

inline constexpr std::size_t memory_window = std::size_t{1} << 12U;  // Elements.
inline constexpr std::size_t disk_window = std::size_t{1} << 17U;

/// One array of a sweep.
struct Track {
  Address start;  ///< The entry for the first element of the swept range.
  bool reads = true;
  bool writes = true;
  std::size_t stride = 1;  ///< Elements to an entry, as for one scale to a block.
};

class Sweep {
 public:
  /// Gets a window's indices, and a pointer to its entries in each track.
  using Visit = std::function<void(Range window, std::span<std::byte* const> entries)>;

  /// Windows are whole multiples of `granule`, which every stride must divide.
  Sweep(Range range, std::vector<Track> tracks, std::size_t granule = 1)
      : range_(range), tracks_(std::move(tracks)) {
    for (const Track& track : tracks_) {
      disk_ = track.start.disk != nullptr ? track.start.disk : disk_;
    }
    step_ = round_up(disk_ != nullptr ? disk_window : memory_window, granule);
    for (Frames& set : sets_) {
      for (const Track& track : tracks_) {
        const std::size_t bytes = ceil_div(longest(), track.stride) * size_of(track.start.dtype);
        set.entries.push_back(track.start.disk != nullptr ? frames_.emplace_back(bytes).data()
                                                          : nullptr);
      }
    }
  }
  Sweep(const Sweep&) = delete;
  Sweep& operator=(const Sweep&) = delete;
  ~Sweep() {
    for (const Frames& set : sets_) {
      if (set.ready.valid()) {
        set.ready.wait();
      }
    }
  }

  /// The size of the longest window.
  std::size_t longest() const { return std::min(step_, range_.size()); }

  void run(const Visit& visit) {
    turn(sets_[0], {}, window(0));
    turn(sets_[1], {}, window(1));
    for (std::size_t index = 0; !window(index).empty(); ++index) {
      Frames& set = sets_.at(index % 2);
      await(set);
      for (std::size_t track = 0; track < tracks_.size(); ++track) {
        if (tracks_[track].start.disk == nullptr) {
          set.entries[track] = address(tracks_[track], window(index)).memory;
        }
      }
      visit(window(index), set.entries);
      turn(set, window(index), window(index + 2));
    }
    await(sets_[0]);
    await(sets_[1]);
  }

 private:
  struct Frames {
    std::vector<std::byte*> entries;
    std::future<void> ready;
  };

  Range window(std::size_t index) const {
    const std::size_t begin = std::min(range_.begin + index * step_, range_.end);
    return {begin, std::min(begin + step_, range_.end)};
  }

  Address address(const Track& track, Range window) const {
    return track.start + (window.begin - range_.begin) / track.stride;
  }

  /// Starts writing `finished` out of `set`, and then reading `next` into it.
  void turn(Frames& set, Range finished, Range next) {
    if (disk_ == nullptr || (finished.empty() && next.empty())) {
      return;
    }
    set.ready = disk_->worker().submit([this, entries = set.entries, finished, next] {
      for (std::size_t index = 0; index < tracks_.size(); ++index) {
        const Track& track = tracks_[index];
        if (track.start.disk != nullptr && track.writes && !finished.empty()) {
          address(track, finished).write(entries[index], ceil_div(finished.size(), track.stride));
        }
        if (track.start.disk != nullptr && track.reads && !next.empty()) {
          address(track, next).read(entries[index], ceil_div(next.size(), track.stride));
        }
      }
    });
  }

  static void await(Frames& set) {
    if (set.ready.valid()) {
      const Timed timed(Activity::disk, "wait for the disk");
      set.ready.get();
    }
  }

  Range range_;
  std::vector<Track> tracks_;
  Disk* disk_ = nullptr;
  std::size_t step_;
  std::list<Scratch<std::byte>> frames_;
  std::array<Frames, 2> sets_;
};

}  // namespace lockstep::detail
