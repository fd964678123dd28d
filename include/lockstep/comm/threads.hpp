#pragma once

#include <functional>

#include "lockstep/comm/comm.hpp"
#include "lockstep/core/pool.hpp"
#include "lockstep/core/random.hpp"

namespace lockstep {

/// The backend whose ranks are threads of this process.
struct Threads {};

namespace detail {

void launch_threads(int size, const std::function<void(Group&)>& program,
                    const CommOptions& options);

}  // namespace detail

/// Calls `program(comm)` on `world` new threads, each with its own `Comm<Threads>` and with the
/// caller's seed. Joins them all, then rethrows the first failure, even one that its rank caught.
/// After a failure every collective throws, in every process group. A thread cannot be stopped from
/// outside, so if one is stuck in the program's own code, this prints the error and keeps waiting.
template <class Program>
void launch(int world, Program&& program, const CommOptions& options = {}) {
  detail::launch_threads(
      world,
      [&](detail::Group& group) {
        Comm<Threads> comm(group);
        program(comm);
      },
      options);
}

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/comm/threads.ipp"
#endif
