#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/call_log.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void CallLog::add(Mark mark) {
  open_.push_back(mark);
  depth_ = mark.begins_call ? depth_ + 1 : depth_ - 1;
  if (depth_ == 0) {
    calls_.push_back({std::exchange(open_, {})});
  }
}

LOCKSTEP_INLINE LightVector<Mark> CallLog::take(std::span<const std::size_t> numbers) {
  LightVector<Mark> marks;
  calls_.erase_if([&](const Call& call) {
    const Range made = call.nodes();
    const auto next = std::lower_bound(numbers.begin(), numbers.end(), made.begin);
    const bool taken = made.empty()
                           ? numbers.front() <= made.begin && made.end <= numbers.back() + 1
                           : next != numbers.end() && *next < made.end;
    if (taken) {
      marks.append(call.marks);
    }
    return taken;
  });
  return marks;
}

LOCKSTEP_INLINE void CallLog::forget(Range nodes) {
  calls_.erase_if([&](const Call& call) {
    return call.nodes().begin >= nodes.begin && call.nodes().end <= nodes.end;
  });
}

LOCKSTEP_INLINE void CallLog::forget_empty() {
  calls_.erase_if([](const Call& call) { return call.nodes().empty(); });
}

LOCKSTEP_INLINE void CallLog::end_step() {
  forget_empty();
  calls_.erase_if([](const Call& call) { return call.outlasted_a_step; });
  for (Call& call : calls_) {
    call.outlasted_a_step = true;
  }
}

}  // namespace lockstep::detail
