#pragma once

#include <atomic>
#include <string>

#include "lockstep/comm/request.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/worker.hpp"

namespace lockstep::detail {

/// What the exception being handled says.
std::string current_cause();

/// Keeps one rank's calls in the program's order, on all of its groups, although some of them run
/// on its helper thread.
class CallQueue {
 public:
  /// Marks a call as under way. Two at once would have no order for the ranks to agree on.
  class Entry {
   public:
    Entry(CallQueue& queue, const Call& call);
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
  Request submit(LightFunction<void()> task);

  /// Ends every rank with an error that names this one and `cause`.
  void abort(const std::string& cause) noexcept;

  /// Waits for the tasks, unless it is called by one of them.
  void drain();

 private:
  Transport& transport_;
  std::atomic<bool> in_call_ = false;
  Completion last_task_;
  Worker helper_{Lane::network};
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/call_queue.ipp"
#endif
