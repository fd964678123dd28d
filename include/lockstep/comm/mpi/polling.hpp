#pragma once

// MPI's own waits cannot time out, and they keep a core busy. So nothing here blocks in MPI: a rank
// tests its requests, which is also what moves their data, and chooses how to pass the time
// between.

#include <mpi.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <span>
#include <string>
#include <thread>

#include "lockstep/comm/waiting.hpp"

namespace lockstep::detail {

/// Requests that are found complete become null.
inline bool all_complete(std::span<MPI_Request> requests) {
  for (MPI_Request& request : requests) {
    int done = 1;
    if (request != MPI_REQUEST_NULL) {
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    }
    if (done == 0) {
      return false;  // Each test drives every transfer, so testing the rest would add nothing.
    }
  }
  return true;
}

/// Polls until `ready()`, or returns false after `seconds`. At first `stay_awake()` may pass the
/// time. Otherwise it naps, so briefly that a socket's buffer neither fills nor runs dry.
template <class Ready, class StayAwake>
bool poll_until(const Ready& ready, double seconds, const StayAwake& stay_awake) {
  constexpr WaitClock::duration shortest_nap = std::chrono::microseconds(100);
  constexpr WaitClock::duration longest_nap = std::chrono::microseconds(1000);
  constexpr int polls_per_turn = 4;  // One poll may handle just one step of a transfer.
  for (const auto start = WaitClock::now();;) {
    // Read first, so that a rank that was suspended looks again before it gives up.
    const auto waited = WaitClock::now() - start;
    for (int poll = 0; poll < polls_per_turn; ++poll) {
      if (ready()) {
        return true;
      }
    }
    if (waited > wait_duration(seconds)) {
      return false;
    }
    if (waited > spin_time || !stay_awake()) {
      std::this_thread::sleep_for(std::clamp(waited / 16, shortest_nap, longest_nap));
    }
  }
}

template <class Ready>
bool poll_until(const Ready& ready, double seconds) {
  return poll_until(ready, seconds, [] { return false; });
}

/// False if `descriptor` is a pipe that still holds bytes.
inline bool all_read(int descriptor) {
  struct stat status {};
  int waiting = 0;
  return ::fstat(descriptor, &status) != 0 || !S_ISFIFO(status.st_mode) ||
         ::ioctl(descriptor, FIONREAD, &waiting) != 0 || waiting == 0;
}

/// The last resort, for when a peer is silent and MPI cannot go on without it.
[[noreturn]] inline void end_mpi_job(const std::string& reason) {
  std::fprintf(stderr, "lockstep: %s\n", reason.c_str());
  std::fflush(nullptr);
  // At an abort, MPICH's launcher drops the output that it has not yet read from its pipes.
  poll_until([] { return all_read(STDOUT_FILENO) && all_read(STDERR_FILENO); }, 5);
  MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  std::_Exit(EXIT_FAILURE);
}

}  // namespace lockstep::detail
