#pragma once

// Threads inside a rank. An op cuts its work into tasks that write to different places and share no
// sum, so neither the number of threads nor their timing can change a bit of the result.

#include <algorithm>
#include <cstddef>
#include <string_view>

#include "lockstep/core/context.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/core/thread_pool.hpp"

namespace lockstep {

/// Sets how many threads compute for this rank, counting its own. Ranks launched from this thread
/// inherit the number. 0 restores the default: the usable cores, shared among the machine's ranks.
void set_num_threads(std::size_t threads);

/// How many threads compute for this rank, counting its own.
std::size_t num_threads();

namespace detail {

/// The least work that repays handing it to another thread. The unit of work is the time to stream
/// one float through a simple loop, about a third of a nanosecond.
inline constexpr std::size_t work_grain = 16384;

/// How many threads share work of this `cost`. A task forks no further, and neither do the threads
/// that move a rank's data, since its cores are then busy.
std::size_t threads_for(std::size_t cost);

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

/// Calls `body` for each task, in any order and on any of the rank's threads, and rethrows the
/// error of the first task that fails. In a dry run it only takes the scratch.
void parallel_for(const Work& work, FunctionRef<PoolTask> body);

/// How many items, each of `item_cost`, make one task of `parallel_ranges`.
constexpr std::size_t range_length(std::size_t count, std::size_t item_cost) {
  constexpr std::size_t most_tasks = 512;
  const std::size_t length = std::max(ceil_div(work_grain, std::max<std::size_t>(item_cost, 1)),
                                      ceil_div(count, most_tasks));
  return length < cache_line ? length : round_up(length, cache_line);
}

/// `parallel_for` over consecutive ranges of `count` items. The ranges follow from `count` and
/// `item_cost` alone.
void parallel_ranges(std::string_view name, std::size_t count, std::size_t item_cost,
                     FunctionRef<Range> body);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/pool.ipp"
#endif
