// Times a float all_reduce on two thread ranks, with agreement checks on, beside MPI_Allreduce on
// two processes of the same machine:
//
//   mpirun -n 2 --bind-to none benchmark_collectives [REPEATS]
//
// The two take turns, size by size, and the process that is not needed sleeps. There are two ways
// to count. "Back to back" repeats the call on an untouched buffer, as MPI's usual benchmarks do.
// "Fresh values" rewrites the buffer before each call, as training does, and takes off the time of
// rewriting alone. So it includes fetching back the cache lines that the call left on the peer.

#include <mpi.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <cstdlib>
#include <exception>
#include <functional>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/comm/threads.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Values = std::span<float>;

constexpr std::size_t kib = 1024;
constexpr std::size_t mib = 1024 * kib;
constexpr std::array<std::size_t, 12> sizes{4,        64,        256, kib,     4 * kib,  16 * kib,
                                            64 * kib, 256 * kib, mib, 4 * mib, 32 * mib, 128 * mib};

/// Seconds per call, back to back and with fresh values.
using Timing = std::array<double, 2>;

[[gnu::noinline]] void rewrite(Values values, float value) {
  constexpr std::size_t block = 16;  // A fixed length, so that the loop is vectorised at -O2.
  std::size_t index = 0;
  for (; index + block <= values.size(); index += block) {
    std::fill_n(&values[index], block, value);
  }
  std::fill(values.begin() + static_cast<std::ptrdiff_t>(index), values.end(), value);
}

Timing measure(std::size_t bytes, int rank, const std::function<void(Values)>& all_reduce) {
  std::vector<float> values(bytes / sizeof(float));
  const auto begun = Clock::now();
  const std::size_t calls = std::clamp<std::size_t>(64 * mib / bytes, 1, 10000);
  const auto seconds_each = [&](const auto& action) {
    std::array<float, 1> together{};
    for (std::size_t call = 0; call < calls / 4; ++call) {
      action();
    }
    all_reduce(together);
    const auto start = Clock::now();
    for (std::size_t call = 0; call < calls; ++call) {
      action();
    }
    all_reduce(together);
    return std::chrono::duration<double>(Clock::now() - start).count() / static_cast<double>(calls);
  };
  const auto value = static_cast<float>(rank + 1);
  // Time for the system to give each rank a core of its own.
  for (std::array<float, 1> going{1}; going[0] > 0; all_reduce(going)) {
    going[0] = Clock::now() - begun < std::chrono::milliseconds(15) ? 1 : 0;
  }
  const double rewriting = seconds_each([&] { rewrite(values, value); });
  const double fresh = seconds_each([&] {
    rewrite(values, value);
    all_reduce(values);
  });
  if (values.front() != 3 || values.back() != 3) {
    throw lockstep::Error("an all_reduce of 1 and 2 did not give 3");
  }
  rewrite(values, 0);
  return {seconds_each([&] { all_reduce(values); }), fresh - rewriting};
}

Timing measure_threads(std::size_t bytes) {
  Timing timing{};
  lockstep::launch(2, [&](auto& comm) {
    const Timing mine =
        measure(bytes, comm.rank(), [&](Values values) { comm.all_reduce(values); });
    if (comm.rank() == 0) {
      timing = mine;
    }
  });
  return timing;
}

void mpi_all_reduce(Values values) {
  MPI_Allreduce(MPI_IN_PLACE, values.data(), static_cast<int>(values.size()), MPI_FLOAT, MPI_SUM,
                MPI_COMM_WORLD);
}

/// MPI_Barrier would spin on a core that the threads need.
void sleep_until_both_are_here() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  for (int done = 0; MPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

struct Summary {
  double median;
  double spread;  ///< The interquartile range, as a share of the median.
};

Summary summarise(const std::vector<Timing>& timings, std::size_t method) {
  std::vector<double> sorted(timings.size());
  std::transform(timings.begin(), timings.end(), sorted.begin(),
                 [&](const Timing& timing) { return timing.at(method); });
  std::sort(sorted.begin(), sorted.end());
  const std::size_t count = sorted.size();
  const double median = (sorted[(count - 1) / 2] + sorted[count / 2]) / 2;
  return {median, (sorted[count - 1 - count / 4] - sorted[count / 4]) / median};
}

std::string size_name(std::size_t bytes) {
  return bytes >= mib   ? std::to_string(bytes / mib) + " MiB"
         : bytes >= kib ? std::to_string(bytes / kib) + " KiB"
                        : std::to_string(bytes) + " B";
}

using Timings = std::array<std::vector<Timing>, sizes.size()>;

void report(const Timings& ours, const Timings& theirs) {
  for (const std::size_t method : {0, 1}) {
    std::printf("\n%s\n%8s %14s %7s %14s %7s %7s\n", method == 0 ? "Back to back" : "Fresh values",
                "size", "Lockstep (us)", "spread", "MPI (us)", "spread", "ratio");
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      const Summary threads = summarise(ours.at(index), method);
      const Summary mpi = summarise(theirs.at(index), method);
      std::printf("%8s %14.2f %6.0f%% %14.2f %6.0f%% %6.1fx\n", size_name(sizes.at(index)).c_str(),
                  1e6 * threads.median, 100 * threads.spread, 1e6 * mpi.median, 100 * mpi.spread,
                  mpi.median / threads.median);
    }
  }
}

void run(int repeats) {
  int rank = 0;
  int size = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);
  if (size != 2 || repeats < 1 || lockstep::detail::allowed_cores().count() < 2) {
    throw lockstep::Error("usage: mpirun -n 2 --bind-to none benchmark_collectives [REPEATS]");
  }
  Timings ours;
  Timings theirs;
  for (int repeat = 0; repeat < repeats; ++repeat) {
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      theirs.at(index).push_back(measure(sizes.at(index), rank, mpi_all_reduce));
      if (rank == 0) {
        ours.at(index).push_back(measure_threads(sizes.at(index)));
      }
      sleep_until_both_are_here();
    }
  }
  if (rank == 0) {
    std::printf("Two-rank float32 all_reduce: medians of %d repeats\n", repeats);
    report(ours, theirs);
  }
}

}  // namespace

int main(int argc, char** argv) {
  int level = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
  try {
    run(argc > 1 ? std::stoi(argv[1]) : 9);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  }
  MPI_Finalize();
}
