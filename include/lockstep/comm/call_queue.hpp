#pragma once

#include <atomic>
#include <exception>
#include <string>
#include <utility>

#include "lockstep/comm/request.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/context.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/worker.hpp"

namespace lockstep::detail {

/// What the exception being handled says.
inline std::string current_cause() {
  try {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "it threw something that is not a std::exception";
  }
}

/// Keeps one rank's calls in the program's order, on all of its groups, although some of them run
/// on its helper thread.
class CallQueue {
 public:
  /// Marks a call as under way. Two at once would have no order for the ranks to agree on.
  class Entry {
   public:
    Entry(CallQueue& queue, const Call& call) : queue_(queue) {
      if (queue_.in_call_.exchange(true, std::memory_order_acquire)) {
        fail("a second thread ", describe_call(call), " during another call. A rank makes one ",
             "call at a time; the _async calls overlap one with other work.");
      }
    }
    Entry(const Entry&) = delete;
    Entry& operator=(const Entry&) = delete;
    ~Entry() { queue_.in_call_.store(false, std::memory_order_release); }

   private:
    CallQueue& queue_;
  };

  explicit CallQueue(Transport& transport) : transport_(transport) {}

  /// Runs `task`, which makes collective calls, on the rank's helper thread. Tasks run in order,
  /// and a call from the rank's own thread waits for them, so calls keep the program's order. If
  /// `task` throws, the job fails.
  Request submit(LightFunction<void()> task) {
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

  /// Ends every rank with an error that names this one and `cause`.
  void abort(const std::string& cause) noexcept {
    transport_.poison(concat("rank ", transport_.job_rank(), " failed: ", cause));
  }

  /// Waits for the tasks, unless it is called by one of them.
  void drain() {
    if (context().lane != Lane::network && last_task_.valid()) {
      Request(std::exchange(last_task_, {}), transport_).settle();
    }
  }

 private:
  Transport& transport_;
  std::atomic<bool> in_call_ = false;
  Completion last_task_;
  Worker helper_{Lane::network};
};

}  // namespace lockstep::detail
