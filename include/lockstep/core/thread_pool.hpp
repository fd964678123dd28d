#pragma once

// The threads behind `parallel_for`. The caller works too, and waits only for helpers that have
// really begun, so one that is asleep or has lost its core delays nobody. Each thread starts on its
// own run of the tasks, which keeps the same data in the same core's cache from op to op, and then
// takes what is left of the others' runs.

#include <atomic>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

#include "lockstep/core/cores.hpp"
#include "lockstep/core/ledger.hpp"
#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

class ThreadPool {
 public:
  /// Gets the number of a task, and that of the thread that runs it. The caller's is 0.
  using Body = FunctionRef<std::size_t, std::size_t>;

  ThreadPool() { seats_.push_back(std::make_unique<Seat>()); }
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// The calling thread's pool. It lasts as long as that thread.
  static ThreadPool& mine();

  /// Runs every task on up to `threads` threads. If any throw, it rethrows for the first of those.
  void run(std::size_t tasks, std::size_t threads, const Body& body);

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

    void set(State to);
    void wait_while(State old, Yielder& yielder);
  };

  static std::unique_ptr<ThreadPool>& slot();

  /// Returns how many of `threads` there are. If the system refuses one, fewer do the same work.
  std::size_t grow(std::size_t threads);

  void help(Seat& seat, std::size_t thread);
  void work(std::size_t thread);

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

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/thread_pool.ipp"
#endif
