#pragma once

#include <pthread.h>

#include <system_error>
#include <utility>

#include "lockstep/core/context.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/thread_pool.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE ThreadPool::~ThreadPool() {
  for (std::size_t thread = 1; thread < seats_.size(); ++thread) {
    seats_[thread]->set(State::stopping);
    seats_[thread]->thread.join();
  }
}

LOCKSTEP_INLINE ThreadPool& ThreadPool::mine() {
  std::unique_ptr<ThreadPool>& pool = slot();
  if (!pool) {
    // The child of a fork has none of the helpers, so it abandons their pool.
    [[maybe_unused]] static const int registered = pthread_atfork(
        nullptr, nullptr, [] { [[maybe_unused]] const ThreadPool* lost = slot().release(); });
    pool = std::make_unique<ThreadPool>();
  }
  return *pool;
}

LOCKSTEP_INLINE void ThreadPool::run(std::size_t tasks, std::size_t threads, const Body& body) {
  body_ = &body;
  ledger_ = &context().ledger;
  threads_ = grow(threads);
  for (std::size_t thread = 0; thread < threads_; ++thread) {
    const Range share = chunk_at(tasks, threads_, thread);
    seats_[thread]->next.store(share.begin, std::memory_order_relaxed);
    seats_[thread]->end = share.end;
  }
  for (std::size_t thread = 1; thread < threads_; ++thread) {
    seats_[thread]->set(State::invited);
  }
  work(0);
  for (std::size_t thread = 1; thread < threads_; ++thread) {
    if (!seats_[thread]->change(State::invited, State::idle)) {
      seats_[thread]->wait_while(State::working, yielder_);
    }
  }
  if (error_) {
    std::rethrow_exception(std::exchange(error_, nullptr));
  }
}

LOCKSTEP_INLINE void ThreadPool::Seat::set(State to) {
  state = to;
  if (sleepers > 0) {
    { const std::lock_guard lock(mutex); }  // A sleeper that saw the old state is now waiting.
    changed.notify_all();
  }
}

LOCKSTEP_INLINE void ThreadPool::Seat::wait_while(State old, Yielder& yielder) {
  const auto until = WaitClock::now() + spin_time;
  do {
    for (int look = 0; look < 64; ++look) {
      if (state != old) {
        return;
      }
      relax_core();
    }
  } while (WaitClock::now() < until && yielder.yield());
  std::unique_lock lock(mutex);
  ++sleepers;
  changed.wait(lock, [&] { return state != old; });
  --sleepers;
}

LOCKSTEP_INLINE std::unique_ptr<ThreadPool>& ThreadPool::slot() {
  thread_local std::unique_ptr<ThreadPool> pool;
  return pool;
}

LOCKSTEP_INLINE std::size_t ThreadPool::grow(std::size_t threads) {
  while (seats_.size() < threads && !refused_) {
    Seat& seat = *seats_.push_back(std::make_unique<Seat>());
    try {
      seat.thread = std::thread(
          LightFunction<void()>([this, &seat, thread = seats_.size() - 1] { help(seat, thread); }));
    } catch (const std::system_error&) {
      seats_.pop_back();
      refused_ = true;
    }
  }
  return threads < seats_.size() ? threads : seats_.size();
}

LOCKSTEP_INLINE void ThreadPool::help(Seat& seat, std::size_t thread) {
  Context& mine = context();
  mine.in_task = true;
  Yielder yielder;
  while (seat.state != State::stopping) {
    if (seat.change(State::invited, State::working)) {
      if (mine.ledger != *ledger_) {
        mine.ledger = *ledger_;
      }
      work(thread);
      seat.set(State::idle);
    }
    seat.wait_while(State::idle, yielder);
  }
}

LOCKSTEP_INLINE void ThreadPool::work(std::size_t thread) {
  for (std::size_t offset = 0; offset < threads_; ++offset) {
    Seat& seat = *seats_[(thread + offset) % threads_];
    while (seat.next.load(std::memory_order_relaxed) < seat.end) {
      const std::size_t task = seat.next.fetch_add(1, std::memory_order_relaxed);
      try {
        if (task < seat.end) {
          (*body_)(task, thread);
        }
      } catch (...) {
        const std::lock_guard lock(error_mutex_);
        if (!error_ || task < failed_task_) {
          error_ = std::current_exception();
          failed_task_ = task;
        }
      }
    }
  }
}

}  // namespace lockstep::detail
