#pragma once

// Runs a program on several ranks and collects what each returned or threw, so that a test asserts
// afterwards. A file named *_backends_test.cpp in any folder of tests is built twice: on threads
// with its folder, and on MPI with tests/mpi. There every process gets every rank's outcome.

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <exception>
#include <string>
#include <type_traits>
#include <vector>

#include "support/catch.hpp"

#ifdef LOCKSTEP_TEST_MPI
#include "mpi/processes.hpp"
#else
#include "lockstep/comm/threads.hpp"
#endif

#ifdef LOCKSTEP_TEST_MPI
using TestBackend = lockstep::Mpi;
inline constexpr int most_ranks = 4;
#else
using TestBackend = lockstep::Threads;
inline constexpr int most_ranks = 64;
#endif
using TestComm = lockstep::Comm<TestBackend>;

template <class Result>
struct Outcome {
  std::vector<Result> results;      ///< By rank.
  std::vector<std::string> errors;  ///< By rank; empty for one that had none.
  double seconds = 0;
};

/// `program(TestComm&)` returns nothing, a string, or a vector of plain values.
template <class Program>
auto outcome_of(int world, const Program& program,
                const lockstep::CommOptions& options = {.timeout = 60}) {
  using Returned = std::invoke_result_t<Program, TestComm&>;
  using Result = std::conditional_t<std::is_void_v<Returned>, std::string, Returned>;
  Outcome<Result> outcome{std::vector<Result>(world), std::vector<std::string>(world)};
  const auto run = [&](TestComm& comm) {
    try {
      if constexpr (std::is_void_v<Returned>) {
        program(comm);
      } else {
        outcome.results[comm.rank()] = program(comm);
      }
    } catch (const std::exception& error) {
      outcome.errors[comm.rank()] = error.what();
      throw;
    }
  };
#ifdef LOCKSTEP_TEST_MPI
  const FirstProcesses processes(world);
#endif
  const auto start = std::chrono::steady_clock::now();
  try {
#ifdef LOCKSTEP_TEST_MPI
    if (processes.comm() != MPI_COMM_NULL) {
      lockstep::launch_mpi(processes.comm(), run, options);
    }
#else
    lockstep::launch(world, run, options);
#endif
  } catch (const std::exception& error) {
    // A rank that had already returned hears of the failure from the launcher.
    std::replace(outcome.errors.begin(), outcome.errors.end(), std::string(),
                 std::string(error.what()));
  }
  outcome.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
#ifdef LOCKSTEP_TEST_MPI
  for (int rank = 0; rank < world; ++rank) {
    share_from(rank, outcome.results[rank]);
    share_from(rank, outcome.errors[rank]);
  }
  outcome.seconds = largest_of(outcome.seconds);
#endif
  return outcome;
}

/// What each rank returned. No rank may fail.
template <class Program>
auto results_of(int world, const Program& program,
                const lockstep::CommOptions& options = {.timeout = 60}) {
  auto outcome = outcome_of(world, program, options);
  REQUIRE(outcome.errors == std::vector<std::string>(world));
  return std::move(outcome.results);
}

/// Checks that within two seconds every rank got an error with all of `phrases` in it.
template <class Result>
void check_all_failed(const Outcome<Result>& outcome, const std::vector<std::string>& phrases) {
  CHECK(outcome.seconds < 2);
  for (std::size_t rank = 0; rank < outcome.errors.size(); ++rank) {
    CAPTURE(rank);
    for (const std::string& phrase : phrases) {
      CHECK_THAT(outcome.errors[rank], contains(phrase));
    }
  }
}
