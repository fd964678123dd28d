#pragma once

// Threads inside a rank. An op cuts its work into tasks that write to different places and share no
// sum, so neither the number of threads nor their timing can change a bit of the result.

#include <algorithm>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/context.hpp"
#include "lockstep/core/cores.hpp"
#include "lockstep/core/entry_point.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/storage.hpp"
#include "lockstep/core/thread_pool.hpp"

namespace lockstep {

/// Sets how many threads compute for this rank, counting its own. Ranks launched from this thread
/// inherit the number. 0 restores the default: the usable cores, shared among the machine's ranks.
inline void set_num_threads(std::size_t threads) {
  constexpr std::size_t most = detail::Cores().size();
  if (threads > most) {
    detail::fail("set_num_threads: a rank may have at most ", most, " threads, not ", threads);
  }
  detail::context().threads = threads;
}

/// How many threads compute for this rank, counting its own.
LOCKSTEP_ENTRY_POINT std::size_t num_threads() {
  detail::Context& now = detail::context();
  if (now.threads == 0 && now.cores == 0) {
    now.cores = detail::usable_cores();
  }
  return now.threads != 0 ? now.threads : now.cores;
}

namespace detail {

/// The least work that repays handing it to another thread. The unit of work is the time to stream
/// one float through a simple loop, about a third of a nanosecond.
inline constexpr std::size_t work_grain = 16384;

/// How many threads share work of this `cost`. A task forks no further, and neither do the threads
/// that move a rank's data, since its cores are then busy.
inline std::size_t threads_for(std::size_t cost) {
  const Context& now = context();
  if (cost < 2 * work_grain || now.in_task || now.lane != Lane::main) {
    return 1;
  }
  return std::min(num_threads(), cost / work_grain);
}

struct Work {
  std::string_view name{};  ///< For the trace.
  std::size_t tasks = 0;
  std::size_t cost = 0;           ///< Of all the tasks together; see `work_grain`.
  std::size_t scratch_bytes = 0;  ///< What each task needs while it runs.
};

struct PoolTask {
  std::size_t index = 0;
  std::size_t thread = 0;  ///< Below `num_threads()`. No two tasks have the same at one time.
  std::byte* memory = nullptr;

  /// Uninitialised, on a cache line, and this task's alone until it returns.
  template <class T>
  T* scratch() const {
    return reinterpret_cast<T*>(memory);
  }
};

/// Stands in for the pool, as when a benchmark times each task on one core.
class TaskRunner {
 public:
  virtual ~TaskRunner() = default;
  /// `threads` is how many the pool would use.
  virtual void run(const Work& work, std::size_t threads, const ThreadPool::Body& body) = 0;
};

/// Runs the tasks, and puts on the timeline when each thread worked.
inline void run_traced(const Work& work, std::size_t threads, const ThreadPool::Body& body,
                       Timeline& timeline) {
  using Clock = Timeline::Clock;
  struct Busy {
    Clock::time_point start;
    Clock::time_point end;
  };
  LightVector<Busy> spans(threads);
  ThreadPool::mine().run(work.tasks, threads, [&](std::size_t task, std::size_t thread) {
    if (spans[thread].start == Clock::time_point{}) {
      spans[thread].start = Clock::now();
    }
    body(task, thread);
    spans[thread].end = Clock::now();
  });
  for (std::size_t thread = 0; thread < threads; ++thread) {
    if (const auto [start, end] = spans[thread]; start != Clock::time_point{}) {
      timeline.add(
          {std::string(work.name), Activity::compute, Lane::pool, start, end - start, thread}, {});
    }
  }
}

/// Calls `body` for each task, in any order and on any of the rank's threads, and rethrows the
/// error of the first task that fails. In a dry run it only takes the scratch.
LOCKSTEP_ENTRY_POINT void parallel_for(const Work& work, FunctionRef<PoolTask> body) {
  const std::size_t threads = std::min(threads_for(work.cost), work.tasks);
  const std::size_t stride = round_up(work.scratch_bytes, cache_line);
  std::optional<Scratch<std::byte>> scratch;
  std::byte* const memory = stride == 0 ? nullptr : scratch.emplace(threads * stride).data();
  if (dry_run()) {
    return;
  }
  Context& now = context();
  const bool outermost = !now.in_task;
  const Override inside(now.in_task, true);
  const auto run = [&](std::size_t task, std::size_t thread) {
    body({task, thread, memory + thread * stride});
  };
  if (now.task_runner != nullptr && outermost) {
    now.task_runner->run(work, threads, run);
  } else if (threads <= 1) {
    for (std::size_t task = 0; task < work.tasks; ++task) {
      run(task, 0);
    }
  } else if (now.timeline && now.timeline->keeps_pool_events()) {
    run_traced(work, threads, run, *now.timeline);
  } else {
    ThreadPool::mine().run(work.tasks, threads, run);
  }
}

/// How many items, each of `item_cost`, make one task of `parallel_ranges`.
constexpr std::size_t range_length(std::size_t count, std::size_t item_cost) {
  constexpr std::size_t most_tasks = 512;
  const std::size_t length = std::max(ceil_div(work_grain, std::max<std::size_t>(item_cost, 1)),
                                      ceil_div(count, most_tasks));
  return length < cache_line ? length : round_up(length, cache_line);
}

/// `parallel_for` over consecutive ranges of `count` items. The ranges follow from `count` and
/// `item_cost` alone.
inline void parallel_ranges(std::string_view name, std::size_t count, std::size_t item_cost,
                            FunctionRef<Range> body) {
  const std::size_t length = range_length(count, item_cost);
  parallel_for({.name = name, .tasks = ceil_div(count, length), .cost = count * item_cost},
               [&](PoolTask task) {
                 body({task.index * length, std::min((task.index + 1) * length, count)});
               });
}

}  // namespace detail
}  // namespace lockstep
