#pragma once

#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/windowed_pass.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE WindowedPass::WindowedPass(Range range, LightVector<Operand> operands,
                                           std::size_t granule)
    : range_(range), operands_(std::move(operands)), granule_(granule) {
  for (const Operand& operand : operands_) {
    disk_ = operand.start.disk != nullptr ? operand.start.disk : disk_;
  }
  step_ = round_up(disk_ != nullptr ? disk_window : memory_window, granule);
  for (Frames& set : sets_) {
    for (const Operand& operand : operands_) {
      const std::size_t bytes = ceil_div(longest(), operand.stride) * size_of(operand.start.dtype);
      set.entries.push_back(operand.start.disk != nullptr ? frames_.emplace_back(bytes).data()
                                                          : nullptr);
    }
  }
}

LOCKSTEP_INLINE WindowedPass::~WindowedPass() {
  for (const Frames& set : sets_) {
    if (set.ready.valid()) {
      set.ready.wait();
    }
  }
}

LOCKSTEP_INLINE void WindowedPass::run(const Visit& visit) {
  if (!dry_run()) {
    run_even_if_dry(visit);
  }
}

LOCKSTEP_INLINE void WindowedPass::run_even_if_dry(const Visit& visit) {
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

LOCKSTEP_INLINE std::size_t WindowedPass::longest_in_parallel() const {
  return std::min(round_up(memory_window, granule_), range_.size());
}

LOCKSTEP_INLINE void WindowedPass::run_in_parallel(
    std::string_view name, std::size_t element_cost, std::size_t scratch_bytes,
    FunctionRef<Range, std::span<std::byte* const>, PoolTask> visit) {
  const std::size_t window_size = round_up(memory_window, granule_);
  const Override whole(step_, disk_ != nullptr ? step_ : range_.size());
  const auto share_out = [&](Range frame, std::span<std::byte* const> starts) {
    const std::size_t length = round_up(range_length(frame.size(), element_cost), window_size);
    parallel_for(
        {name, ceil_div(frame.size(), length), frame.size() * element_cost, scratch_bytes},
        [&](PoolTask task) {
          LightVector<std::byte*> entries(starts.size());
          const Range mine{task.index * length, std::min((task.index + 1) * length, frame.size())};
          for_each_window(mine, window_size, [&](Range part) {
            for (std::size_t index = 0; index < entries.size(); ++index) {
              const Operand& operand = operands_[index];
              const std::size_t bytes = part.begin / operand.stride * size_of(operand.start.dtype);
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

LOCKSTEP_INLINE Range WindowedPass::window(std::size_t index) const {
  const std::size_t begin = std::min(range_.begin + index * step_, range_.end);
  return {begin, std::min(begin + step_, range_.end)};
}

LOCKSTEP_INLINE Address WindowedPass::address(const Operand& operand, Range window) const {
  return operand.start + (window.begin - range_.begin) / operand.stride;
}

LOCKSTEP_INLINE void WindowedPass::turn(Frames& set, Range finished, Range next) {
  if (disk_ == nullptr || (finished.empty() && next.empty())) {
    return;
  }
  set.ready = disk_->worker().submit([this, entries = set.entries, finished, next] {
    for (std::size_t index = 0; index < operands_.size(); ++index) {
      const Operand& operand = operands_[index];
      if (operand.start.disk != nullptr && operand.writes && !finished.empty()) {
        address(operand, finished).write(entries[index], ceil_div(finished.size(), operand.stride));
      }
      if (operand.start.disk != nullptr && operand.reads && !next.empty()) {
        address(operand, next).read(entries[index], ceil_div(next.size(), operand.stride));
      }
    }
  });
}

LOCKSTEP_INLINE void WindowedPass::await(Frames& set) {
  if (set.ready.valid()) {
    const Timed timed(Activity::disk, "wait for the disk");
    std::exchange(set.ready, {}).get();
  }
}

}  // namespace lockstep::detail
