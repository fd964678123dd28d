#pragma once

// The threads behind `parallel_for`. The caller works too, and waits only for helpers that have
// really begun, so one that is asleep or has lost its core delays nobody. Each thread starts on its
// own run of the tasks, which keeps the same data in the same core's cache from op to op, and then
// takes what is left of the others' runs.

#include <pthread.h>

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <system_error>
#include <thread>
#include <utility>

#include "lockstep/core/context.hpp"
#include "lockstep/core/cores.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/range.hpp"

namespace lockstep::detail {

class ThreadPool {
 public:
  /// Gets the number of a task, and that of the thread that runs it. The caller's is 0.
  using Body = FunctionRef<std::size_t, std::size_t>;

  ThreadPool() { seats_.push_back(std::make_unique<Seat>()); }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool() {
    for (std::size_t thread = 1; thread < seats_.size(); ++thread) {
      seats_[thread]->set(State::stopping);
      seats_[thread]->thread.join();
    }
  }

  /// The calling thread's pool. It lasts as long as that thread.
  static ThreadPool& mine() {
    std::unique_ptr<ThreadPool>& pool = slot();
    if (!pool) {
      // The child of a fork has none of the helpers, so it abandons their pool.
      [[maybe_unused]] static const int registered = pthread_atfork(
          nullptr, nullptr, [] { [[maybe_unused]] const ThreadPool* lost = slot().release(); });
      pool = std::make_unique<ThreadPool>();
    }
    return *pool;
  }

  /// Runs every task on up to `threads` threads. If any throw, it rethrows for the first of those.
  void run(std::size_t tasks, std::size_t threads, const Body& body) {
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

 private:
  enum class State : std::uint8_t { idle, invited, working, stopping };

  /// One thread's run of tasks, and where a helper and the caller signal to each other.
  struct alignas(2 * cache_line) Seat {
    std::atomic<State> state = State::idle;
    std::atomic<int> sleepers = 0;
    alignas(cache_line) std::atomic<std::size_t> next = 0;
    std::size_t end = 0;
    std::mutex mutex;
    std::condition_variable changed;
    std::thread thread;

    bool change(State from, State to) { return state.compare_exchange_strong(from, to); }

    void set(State to) {
      state = to;
      if (sleepers > 0) {
        { const std::lock_guard lock(mutex); }  // A sleeper that saw the old state is now waiting.
        changed.notify_all();
      }
    }

    void wait_while(State old, Yielder& yielder) {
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
  };

  static std::unique_ptr<ThreadPool>& slot() {
    thread_local std::unique_ptr<ThreadPool> pool;
    return pool;
  }

  /// Returns how many of `threads` there are. If the system refuses one, fewer do the same work.
  std::size_t grow(std::size_t threads) {
    while (seats_.size() < threads && !refused_) {
      Seat& seat = *seats_.push_back(std::make_unique<Seat>());
      try {
        seat.thread = std::thread(LightFunction<void()>(
            [this, &seat, thread = seats_.size() - 1] { help(seat, thread); }));
      } catch (const std::system_error&) {
        seats_.pop_back();
        refused_ = true;
      }
    }
    return threads < seats_.size() ? threads : seats_.size();
  }

  void help(Seat& seat, std::size_t thread) {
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

  void work(std::size_t thread) {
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

  LightVector<std::unique_ptr<Seat>> seats_;
  std::size_t threads_ = 1;
  const Body* body_ = nullptr;
  const std::shared_ptr<Ledger>* ledger_ = nullptr;
  bool refused_ = false;
  Yielder yielder_;
  std::mutex error_mutex_;
  // The error of the lowest-numbered task that failed, so that it does not depend on timing.
  std::exception_ptr error_;
  std::size_t failed_task_ = 0;
};

}  // namespace lockstep::detail
