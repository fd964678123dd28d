#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <exception>
#include <list>
#include <mutex>
#include <system_error>

#include "lockstep/comm/job_groups.hpp"
#include "lockstep/comm/threads.hpp"
#include "lockstep/comm/threads/transport.hpp"
#include "lockstep/comm/threads/world.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/core/worker.hpp"

namespace lockstep::detail {

inline constexpr int largest_world = 1024;

/// A thread cannot be stopped from outside, so one that is stuck keeps `launch` from throwing. The
/// error is then printed, since it might otherwise never be seen.
inline void await_ranks(const LightVector<Completion>& ranks, const Failure& failure) {
  bool printed = false;
  for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
    bool failed_before = failure.happened();
    while (!ranks[rank].wait_for(std::chrono::seconds(5))) {
      if (failed_before && !printed) {
        std::fprintf(stderr, "lockstep: %s\nlockstep: waiting for rank %zu to stop\n",
                     failure.message().c_str(), rank);
        printed = true;
      }
      failed_before = failure.happened();
    }
  }
}

LOCKSTEP_INLINE void launch_threads(int size, const std::function<void(Group&)>& program,
                                    const CommOptions& options) {
  if (size < 1 || size > largest_world) {
    fail("launch: the world must have 1 to ", largest_world, " ranks, but it has ", size);
  }
  check_options(options);
  ThreadWorld world(static_cast<std::size_t>(size));
  const std::uint64_t seed = context().random.seed;
  const std::size_t threads = context().threads;
  const std::size_t cores = std::max<std::size_t>(usable_cores() / world.size(), 1);
  std::exception_ptr first_thrown;
  std::mutex starting;  // No rank runs the program until it is known that all of them can.
  bool all_started = false;

  const auto run_rank = [&](std::size_t rank) {
    if (const std::lock_guard started(starting); !all_started) {
      return;
    }
    try {
      context() = context_for_rank(rank, seed);
      context().threads = threads;
      context().cores = cores;
      ThreadTransport transport(world, all_ranks(world.size()), rank, options);
      try {
        JobGroups(transport, options).run(program);
      } catch (...) {
        if (world.failed_first(rank)) {
          first_thrown = std::current_exception();
        }
        throw;
      }
    } catch (const std::exception& error) {
      world.poison(rank, concat("rank ", rank, " failed: ", error.what()));
    }
  };

  std::list<Worker> workers;
  LightVector<Completion> ranks;
  try {
    const std::lock_guard lock(starting);
    while (ranks.size() < world.size()) {
      ranks.push_back(workers.emplace_back(Lane::main).start([&run_rank, rank = ranks.size()] {
        run_rank(rank);
      }));
    }
    all_started = true;
  } catch (const std::system_error& error) {
    fail("launch: the system refused a thread for rank ", ranks.size(), " of ", size, " (",
         error.what(), "). Use fewer ranks, or raise the limits on threads and memory.");
  }
  await_ranks(ranks, world.failure());
  workers.clear();
  if (first_thrown) {
    std::rethrow_exception(first_thrown);
  }
  world.failure().throw_if_happened();
}

}  // namespace lockstep::detail
