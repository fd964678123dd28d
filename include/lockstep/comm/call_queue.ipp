#pragma once

#include <exception>
#include <utility>

#include "lockstep/comm/call_queue.hpp"
#include "lockstep/core/context.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string current_cause() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "it threw something that is not a std::exception";
  }
}

LOCKSTEP_INLINE CallQueue::Entry::Entry(CallQueue& queue, const Call& call) : queue_(queue) {
  if (queue_.in_call_.exchange(true, std::memory_order_acquire)) {
    fail("a second thread ", describe_call(call), " during another call. A rank makes one ",
         "call at a time; the _async calls overlap one with other work.");
  }
}

LOCKSTEP_INLINE Request CallQueue::submit(LightFunction<void()> task) {
  last_task_ = helper_.submit([this, task = std::move(task)] {
    try {
      task();
    } catch (...) {
      abort(current_cause());
      throw;
    }
  });
  return {last_task_, transport_};
}

LOCKSTEP_INLINE void CallQueue::abort(const std::string& cause) noexcept {
  transport_.poison(concat("rank ", transport_.job_rank(), " failed: ", cause));
}

LOCKSTEP_INLINE void CallQueue::drain() {
  if (context().lane != Lane::network && last_task_.valid()) {
    Request(std::exchange(last_task_, {}), transport_).settle();
  }
}

}  // namespace lockstep::detail
