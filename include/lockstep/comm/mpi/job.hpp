#pragma once

// What the groups of one MPI rank share: its turns to call MPI, its way of waiting, and the job's
// failure.

#include <atomic>
#include <functional>
#include <mutex>
#include <string>

#include "lockstep/comm/deadlock.hpp"
#include "lockstep/comm/mpi/mailbox.hpp"
#include "lockstep/comm/mpi/polling.hpp"
#include "lockstep/comm/mpi/probes.hpp"
#include "lockstep/comm/transport.hpp"
#include "lockstep/core/context.hpp"

namespace lockstep::detail {

class MpiJob {
 public:
  /// One thread's turn to call MPI. A failure from any thread meanwhile is passed on at its end.
  class Turn {
   public:
    explicit Turn(MpiJob& job) : job_(job) {
      const std::lock_guard lock(job_.mutex_);
      job_.throw_if_failed();
      job_.in_call_ = true;
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    ~Turn() {
      const std::lock_guard lock(job_.mutex_);
      job_.in_call_ = false;
      if (job_.failure_.happened()) {
        job_.say_farewell();
      }
    }

   private:
    MpiJob& job_;
  };

  explicit MpiJob(Mailbox& mailbox) : mailbox_(mailbox) {}

  Mailbox& mailbox() const { return mailbox_; }
  bool timed_out() const { return timed_out_; }
  void set_core_each(bool core_each) { core_each_ = core_each; }
  void set_main_thread_idle(bool idle) { main_thread_idle_ = idle; }

  void poison(const std::string& message) {
    failure_.record(message);
    const std::lock_guard lock(mutex_);
    if (!in_call_) {
      say_farewell();
    }
  }

  /// Whether a thread has its turn. After a failure, no new turn begins.
  bool in_call() {
    const std::lock_guard lock(mutex_);
    return in_call_;
  }

  void say_farewell() { mailbox_.send_farewell(failure_.message()); }

  /// Throws this rank's failure, or one that it has heard of.
  void throw_if_failed() {
    if (!mailbox_.failure().empty()) {
      failure_.record(mailbox_.failure());
    }
    failure_.throw_if_happened();
  }

  /// Polls until `ready()`. Throws if `wait` is part of a deadlock, and `too_late()` after
  /// `seconds`.
  void await(const Wait& wait, double seconds, const std::function<bool()>& ready,
             const std::function<std::string()>& too_late) {
    mailbox_.poll();
    if (ready()) {
      return;
    }
    const Timed timed(Activity::waiting, "wait for ranks");
    Prober prober(mailbox_, wait);
    const auto settled = [&] {
      mailbox_.poll();
      if (ready()) {
        return true;
      }
      if (const auto chain = prober.advance()) {
        fail_with(describe_deadlock(*chain));
      }
      return false;
    };
    if (!poll_until(settled, seconds, [&] { return core_each_ && stay_awake(); })) {
      timed_out_ = true;
      fail_with(too_late());
    }
  }

  /// A helper thread shares its core with its rank, and leaves it alone unless the rank is idle.
  bool stay_awake() {
    return (context().lane == Lane::main || main_thread_idle_) && yielder_.yield();
  }

 private:
  /// A failure that the rank has heard of, in any group, came first and may be the cause.
  [[noreturn]] void fail_with(const std::string& message) {
    throw_if_failed();
    failure_.record(message);
    throw Error(failure_.message());
  }

  Mailbox& mailbox_;
  bool core_each_ = false;
  bool timed_out_ = false;
  std::atomic<bool> main_thread_idle_ = false;
  Yielder yielder_;
  Failure failure_;
  std::mutex mutex_;
  bool in_call_ = false;
};

}  // namespace lockstep::detail
