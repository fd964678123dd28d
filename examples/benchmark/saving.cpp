// The processor time of one checkpoint of a small model, as the world doubles.
//
// Usage: benchmark_saving NEW_FOLDER

#include <algorithm>
#include <array>
#include <cstdio>
#include <ctime>
#include <exception>
#include <filesystem>
#include <string>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/nn/layers.hpp"
#include "lockstep/optim/sgd.hpp"

namespace {

/// The median of a few saves, each summed over all ranks. No checkpoint is removed meanwhile, since
/// some file systems are slow to make a file soon after many were removed.
double seconds_to_save(const std::filesystem::path& folder, int world) {
  std::array<double, 5> seconds{};
  lockstep::launch(world, [&](auto& comm) {
    lockstep::Linear model(128, 128);
    lockstep::ZeroOptimizer<lockstep::SGD, 3> optimizer(model, comm);
    for (double& taken : seconds) {
      comm.barrier();
      const std::clock_t start = comm.rank() == 0 ? std::clock() : 0;
      lockstep::save_checkpoint(folder, model, optimizer, {}, {.keep = seconds.size()});
      comm.barrier();
      if (comm.rank() == 0) {
        taken = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
      }
    }
  });
  std::sort(seconds.begin(), seconds.end());
  return seconds[seconds.size() / 2];
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2 || !std::filesystem::create_directory(arguments[1])) {
    std::fputs("usage: benchmark_saving NEW_FOLDER\n", stderr);
    return 2;
  }
  std::puts("world  CPU seconds  ms a rank");
  const std::filesystem::path folder = arguments[1];
  for (int world = 128; world <= 1024; world *= 2) {
    const double seconds = seconds_to_save(folder / std::to_string(world), world);
    std::printf("%5d  %11.3f  %9.2f\n", world, seconds, 1000 * seconds / world);
  }
  std::filesystem::remove_all(folder);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
