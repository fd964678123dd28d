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
