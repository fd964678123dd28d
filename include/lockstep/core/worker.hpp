#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>
#include <utility>

#include "lockstep/core/context.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

/// The end of a task that a `Worker` runs. It is used as a `std::shared_future<void>` is, and is
/// far quicker to compile.
class Completion {
 public:
  /// Whether it has a task. The other members need one.
  bool valid() const { return state_ != nullptr; }
  bool ready() const { return state_->done; }

  void wait() const {
    std::unique_lock lock(state_->mutex);
    while (!ready()) {
      state_->changed.wait(lock);
    }
  }

  /// Returns whether the task ended within `limit`.
  bool wait_for(std::chrono::steady_clock::duration limit) const {
    const auto deadline = std::chrono::steady_clock::now() + limit;
    std::unique_lock lock(state_->mutex);
    while (!ready() && std::chrono::steady_clock::now() < deadline) {
      state_->changed.wait_until(lock, deadline);
    }
    return ready();
  }

  /// Waits, and rethrows what the task threw.
  void get() const {
    wait();
    if (state_->error) {
      std::rethrow_exception(state_->error);
    }
  }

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
  ~Worker() {
    {
      const std::lock_guard lock(mutex_);
      stopping_ = true;
    }
    changed_.notify_one();
    if (thread_.joinable()) {
      thread_.join();
    }
  }

  /// As `start`, but in a dry run the task runs here and now, so that no plan depends on timing.
  Completion submit(LightFunction<void()> task) {
    if (!dry_run()) {
      return start(std::move(task));
    }
    const Override lane(context().lane, lane_);
    task();
    return {};
  }

  /// Gives `task` to the thread. What it captured is destroyed before its completion is ready.
  Completion start(LightFunction<void()> task) {
    Completion completion;
    completion.state_ = std::make_shared<Completion::State>();
    {
      const std::lock_guard lock(mutex_);
      if (!thread_.joinable()) {
        thread_ = std::thread(LightFunction<void()>([this] { run(); }));
      }
      finished_.clear();
      waiting_.push_back({std::move(task), context().ledger, context().timeline, completion});
    }
    changed_.notify_one();
    return completion;
  }

 private:
  struct Job {
    LightFunction<void()> task;
    std::shared_ptr<Ledger> ledger;
    std::shared_ptr<Timeline> timeline;
    Completion completion;
  };

  void run() {
    std::unique_lock lock(mutex_);
    while (!stopping_ || !waiting_.empty()) {
      if (waiting_.empty()) {
        changed_.wait(lock);
      }
      LightVector<Job> jobs = std::exchange(waiting_, {});
      for (Job& job : jobs) {
        lock.unlock();
        perform(job);
        lock.lock();
        finished_.push_back(std::move(job));
      }
    }
  }

  void perform(Job& job) const {
    Completion::State& state = *job.completion.state_;
    try {
      context().ledger = job.ledger;
      context().timeline = job.timeline;
      context().lane = lane_;
      std::exchange(job.task, nullptr)();
    } catch (...) {
      state.error = std::current_exception();
    }
    {
      const std::lock_guard lock(state.mutex);
      state.done = true;
    }
    state.changed.notify_all();
  }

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
