#pragma once

#include <condition_variable>
#include <functional>
#include <future>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "lockstep/core/context.hpp"

namespace lockstep::detail {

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

  /// The future rethrows what `task` threw.
  std::future<void> submit(std::function<void()> task) {
    if (dry_run()) {  // The task runs here and now, so that a plan does not depend on timing.
      const Override lane(context().lane, lane_);
      task();
      return {};
    }
    std::packaged_task<void()> job([task = std::move(task), ledger = context().ledger,
                                    timeline = context().timeline, lane = lane_] {
      context().ledger = ledger;
      context().timeline = timeline;
      context().lane = lane;
      task();
    });
    std::future<void> done = job.get_future();
    {
      const std::lock_guard lock(mutex_);
      finished_.clear();
      jobs_.push_back(std::move(job));
      if (!thread_.joinable()) {
        thread_ = std::thread([this] { run(); });
      }
    }
    changed_.notify_one();
    return done;
  }

 private:
  void run() {
    std::unique_lock lock(mutex_);
    while (true) {
      changed_.wait(lock, [this] { return stopping_ || !jobs_.empty(); });
      if (jobs_.empty()) {
        return;
      }
      std::packaged_task<void()>& job = jobs_.front();
      lock.unlock();
      job();
      lock.lock();
      finished_.splice(finished_.end(), jobs_, jobs_.begin());
    }
  }

  Lane lane_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::list<std::packaged_task<void()>> jobs_;
  // Left for the submitter to destroy. ThreadSanitizer cannot see an exception's reference count,
  // so it reports a race if this thread frees one that another has caught.
  std::list<std::packaged_task<void()>> finished_;
  bool stopping_ = false;
  std::thread thread_;
};

}  // namespace lockstep::detail
