#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "lockstep/core/ledger.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/timeline.hpp"

namespace lockstep::detail {

/// The end of a task that a `Worker` runs. It is used as a `std::shared_future<void>` is, and is
/// far quicker to compile.
class Completion {
 public:
  /// Whether it has a task. The other members need one.
  bool valid() const { return state_ != nullptr; }
  bool ready() const { return state_->done; }

  void wait() const;

  /// Returns whether the task ended within `limit`.
  bool wait_for(std::chrono::steady_clock::duration limit) const;

  /// Waits, and rethrows what the task threw.
  void get() const;

 private:
  friend class Worker;

  struct State {
    std::atomic<bool> done = false;
    std::exception_ptr error;
    std::mutex mutex;
    std::condition_variable changed;
  };

  std::shared_ptr<State> state_;
};

/// A helper thread that runs one rank's tasks in the order given, on that rank's ledger and
/// timeline. The thread starts with the first task, and finishes them all before it is destroyed.
class Worker {
 public:
  explicit Worker(Lane lane) : lane_(lane) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;
  ~Worker();

  /// As `start`, but in a dry run the task runs here and now, so that no plan depends on timing.
  Completion submit(LightFunction<void()> task);

  /// Gives `task` to the thread. What it captured is destroyed before its completion is ready.
  Completion start(LightFunction<void()> task);

 private:
  struct Job {
    LightFunction<void()> task;
    std::shared_ptr<Ledger> ledger;
    std::shared_ptr<Timeline> timeline;
    Completion completion;
  };

  void run();
  void perform(Job& job) const;

  Lane lane_;
  std::mutex mutex_;
  std::condition_variable changed_;
  LightVector<Job> waiting_;
  // Left for the submitter to destroy. ThreadSanitizer cannot see an exception's reference count,
  // so it reports a race if this thread frees one that another has caught.
  LightVector<Job> finished_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/worker.ipp"
#endif
