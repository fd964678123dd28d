#pragma once

#include <optional>
#include <string>
#include <utility>

#include "lockstep/core/cores.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/pool.hpp"
#include "lockstep/core/storage.hpp"

namespace lockstep {

LOCKSTEP_INLINE void set_num_threads(std::size_t threads) {
  constexpr std::size_t most = detail::Cores().size();
  if (threads > most) {
    detail::fail("set_num_threads: a rank may have at most ", most, " threads, not ", threads);
  }
  detail::context().threads = threads;
}

LOCKSTEP_INLINE std::size_t num_threads() {
  detail::Context& now = detail::context();
  if (now.threads == 0 && now.cores == 0) {
    now.cores = detail::usable_cores();
  }
  return now.threads != 0 ? now.threads : now.cores;
}

namespace detail {

LOCKSTEP_INLINE std::size_t threads_for(std::size_t cost) {
  const Context& now = context();
  if (cost < 2 * work_grain || now.in_task || now.lane != Lane::main) {
    return 1;
  }
  return std::min(num_threads(), cost / work_grain);
}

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

LOCKSTEP_INLINE void parallel_for(const Work& work, FunctionRef<PoolTask> body) {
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

LOCKSTEP_INLINE void parallel_ranges(std::string_view name, std::size_t count,
                                     std::size_t item_cost, FunctionRef<Range> body) {
  const std::size_t length = range_length(count, item_cost);
  parallel_for({.name = name, .tasks = ceil_div(count, length), .cost = count * item_cost},
               [&](PoolTask task) {
                 body({task.index * length, std::min((task.index + 1) * length, count)});
               });
}

}  // namespace detail

}  // namespace lockstep
