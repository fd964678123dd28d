#pragma once

// A pass over several arrays in step, a window at a time, wherever each of them is. Arrays in
// memory are used in place, in windows that fit the cache. Those on disk go through two sets of
// frames: while one is computed on, the disk's thread writes the other back and reads the next.

#include <algorithm>
#include <array>
#include <cstddef>
#include <list>
#include <span>
#include <string_view>
#include <utility>

#include "lockstep/core/buffer.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/pool.hpp"

namespace lockstep::detail {

inline constexpr std::size_t memory_window = std::size_t{1} << 12U;  // Elements.
inline constexpr std::size_t disk_window = std::size_t{1} << 17U;

/// One of the arrays that a pass reads or writes.
struct Operand {
  Address start;  ///< The entry for the first element of the pass's range.
  bool reads = true;
  bool writes = true;
  std::size_t stride = 1;  ///< Elements to an entry, as for one scale to a block.
};

class WindowedPass {
 public:
  /// Gets a window's indices, and a pointer to its entries in each operand.
  using Visit = FunctionRef<Range, std::span<std::byte* const>>;

  /// Windows are whole multiples of `granule`, which every stride must divide.
  WindowedPass(Range range, LightVector<Operand> operands, std::size_t granule = 1)
      : range_(range), operands_(std::move(operands)), granule_(granule) {
    for (const Operand& operand : operands_) {
      disk_ = operand.start.disk != nullptr ? operand.start.disk : disk_;
    }
    step_ = round_up(disk_ != nullptr ? disk_window : memory_window, granule);
    for (Frames& set : sets_) {
      for (const Operand& operand : operands_) {
        const std::size_t bytes =
            ceil_div(longest(), operand.stride) * size_of(operand.start.dtype);
        set.entries.push_back(operand.start.disk != nullptr ? frames_.emplace_back(bytes).data()
                                                            : nullptr);
      }
    }
  }
  WindowedPass(const WindowedPass&) = delete;
  WindowedPass& operator=(const WindowedPass&) = delete;
  ~WindowedPass() {
    for (const Frames& set : sets_) {
      if (set.ready.valid()) {
        set.ready.wait();
      }
    }
  }

  /// The size of the longest window.
  std::size_t longest() const { return std::min(step_, range_.size()); }

  /// A dry run skips it.
  void run(const Visit& visit) {
    if (!dry_run()) {
      run_even_if_dry(visit);
    }
  }

  /// For a `visit` that communicates, since a dry run must count what it sends.
  void run_even_if_dry(const Visit& visit) {
    turn(sets_[0], {}, window(0));
    turn(sets_[1], {}, window(1));
    for (std::size_t index = 0; !window(index).empty(); ++index) {
      Frames& set = sets_.at(index % 2);
      await(set);
      for (std::size_t operand = 0; operand < operands_.size(); ++operand) {
        if (operands_[operand].start.disk == nullptr) {
          set.entries[operand] = address(operands_[operand], window(index)).memory;
        }
      }
      visit(window(index), set.entries);
      turn(set, window(index), window(index + 2));
    }
    await(sets_[0]);
    await(sets_[1]);
  }

  /// The size of the longest window of `run_in_parallel`.
  std::size_t longest_in_parallel() const {
    return std::min(round_up(memory_window, granule_), range_.size());
  }

  /// Visits windows on the rank's threads, several at once. `element_cost` is in the units of
  /// `work_grain`, and each visit gets `scratch_bytes` in its task.
  void run_in_parallel(std::string_view name, std::size_t element_cost, std::size_t scratch_bytes,
                       FunctionRef<Range, std::span<std::byte* const>, PoolTask> visit) {
    const std::size_t window_size = round_up(memory_window, granule_);
    const Override whole(step_, disk_ != nullptr ? step_ : range_.size());
    const auto share_out = [&](Range frame, std::span<std::byte* const> starts) {
      const std::size_t length = round_up(range_length(frame.size(), element_cost), window_size);
      parallel_for(
          {name, ceil_div(frame.size(), length), frame.size() * element_cost, scratch_bytes},
          [&](PoolTask task) {
            LightVector<std::byte*> entries(starts.size());
            const Range mine{task.index * length,
                             std::min((task.index + 1) * length, frame.size())};
            for_each_window(mine, window_size, [&](Range part) {
              for (std::size_t index = 0; index < entries.size(); ++index) {
                const Operand& operand = operands_[index];
                const std::size_t bytes =
                    part.begin / operand.stride * size_of(operand.start.dtype);
                entries[index] = starts[index] != nullptr ? starts[index] + bytes : nullptr;
              }
              visit({frame.begin + part.begin, frame.begin + part.end}, entries, task);
            });
          });
    };
    if (!dry_run()) {
      run(share_out);
    } else if (!range_.empty()) {
      share_out(window(0), {});  // No window needs more working space than the first.
    }
  }

 private:
  struct Frames {
    LightVector<std::byte*> entries;
    Completion ready;
  };

  Range window(std::size_t index) const {
    const std::size_t begin = std::min(range_.begin + index * step_, range_.end);
    return {begin, std::min(begin + step_, range_.end)};
  }

  Address address(const Operand& operand, Range window) const {
    return operand.start + (window.begin - range_.begin) / operand.stride;
  }

  /// Starts writing `finished` out of `set`, and then reading `next` into it.
  void turn(Frames& set, Range finished, Range next) {
    if (disk_ == nullptr || (finished.empty() && next.empty())) {
      return;
    }
    set.ready = disk_->worker().submit([this, entries = set.entries, finished, next] {
      for (std::size_t index = 0; index < operands_.size(); ++index) {
        const Operand& operand = operands_[index];
        if (operand.start.disk != nullptr && operand.writes && !finished.empty()) {
          address(operand, finished)
              .write(entries[index], ceil_div(finished.size(), operand.stride));
        }
        if (operand.start.disk != nullptr && operand.reads && !next.empty()) {
          address(operand, next).read(entries[index], ceil_div(next.size(), operand.stride));
        }
      }
    });
  }

  static void await(Frames& set) {
    if (set.ready.valid()) {
      const Timed timed(Activity::disk, "wait for the disk");
      std::exchange(set.ready, {}).get();
    }
  }

  Range range_;
  LightVector<Operand> operands_;
  std::size_t granule_;
  Disk* disk_ = nullptr;
  std::size_t step_;
  std::list<Scratch<std::byte>> frames_;
  std::array<Frames, 2> sets_;
};

}  // namespace lockstep::detail
