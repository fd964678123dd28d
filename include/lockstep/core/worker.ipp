#pragma once

#include <utility>

#include "lockstep/core/context.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/worker.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void Completion::wait() const {
  std::unique_lock lock(state_->mutex);
  while (!ready()) {
    state_->changed.wait(lock);
  }
}

LOCKSTEP_INLINE bool Completion::wait_for(std::chrono::steady_clock::duration limit) const {
  const auto deadline = std::chrono::steady_clock::now() + limit;
  std::unique_lock lock(state_->mutex);
  while (!ready() && std::chrono::steady_clock::now() < deadline) {
    state_->changed.wait_until(lock, deadline);
  }
  return ready();
}

LOCKSTEP_INLINE void Completion::get() const {
  wait();
  if (state_->error) {
    std::rethrow_exception(state_->error);
  }
}

LOCKSTEP_INLINE Worker::~Worker() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  if (thread_.joinable()) {
    thread_.join();
  }
}

LOCKSTEP_INLINE Completion Worker::submit(LightFunction<void()> task) {
  if (!dry_run()) {
    return start(std::move(task));
  }
  const Override lane(context().lane, lane_);
  task();
  return {};
}

LOCKSTEP_INLINE Completion Worker::start(LightFunction<void()> task) {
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

LOCKSTEP_INLINE void Worker::run() {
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

LOCKSTEP_INLINE void Worker::perform(Job& job) const {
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

}  // namespace lockstep::detail
