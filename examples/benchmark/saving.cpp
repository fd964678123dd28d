// The processor time of one checkpoint of a small model, as the world doubles.
//
// Usage: benchmark_saving NEW_FOLDER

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

/// The mean of a few saves, summed over all ranks.
double seconds_to_save(const std::filesystem::path& folder, int world) {
  constexpr int saves = 3;
  double seconds = 0;
  lockstep::launch(world, [&](auto& comm) {
    lockstep::Linear model(128, 128);
    lockstep::ZeroOptimizer<lockstep::SGD, 3> optimizer(model, comm);
    comm.barrier();
    const std::clock_t start = std::clock();
    for (int save = 0; save < saves; ++save) {
      lockstep::save_checkpoint(folder, model, optimizer);
    }
    if (comm.rank() == 0) {
      seconds = static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC / saves;
    }
  });
  return seconds;
}

}  // namespace

int main(int count, char** arguments) try {
  if (count != 2 || !std::filesystem::create_directory(arguments[1])) {
    std::fputs("usage: benchmark_saving NEW_FOLDER\n", stderr);
    return 2;
  }
  std::puts("world  CPU seconds  ms a rank");
  for (int world = 128; world <= 1024; world *= 2) {
    const double seconds = seconds_to_save(arguments[1], world);
    std::printf("%5d  %11.3f  %9.2f\n", world, seconds, 1000 * seconds / world);
    lockstep::remove_checkpoints(arguments[1]);
  }
  std::filesystem::remove(arguments[1]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
