// How a whole job ends, which a test inside it cannot see. The argument names the scenario.

#include <mpi.h>

#include <chrono>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <iostream>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "lockstep/comm/mpi.hpp"

namespace {

void misbehave(std::string_view scenario) {
  if (scenario == "throws") {
    throw std::runtime_error("the disk is full");
  }
  if (scenario == "exits") {
    std::exit(EXIT_SUCCESS);
  }
  if (scenario == "killed") {
    std::raise(SIGKILL);
  }
  if (scenario == "stuck" || scenario == "stuck_in_host") {
    std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

void run(std::string_view scenario, lockstep::Comm<lockstep::Mpi>& comm) {
  std::vector<float> values(1'000'000);
  if (comm.rank() == 1) {
    misbehave(scenario);
    if (scenario == "returns") {
      return;
    }
  }
  const std::vector<lockstep::Range> bounds = lockstep::chunk_bounds(values.size(), 3);
  const std::vector parts{lockstep::detail::Group::ScatterInput{values.data(), bounds}};
  const auto visit = [&](std::size_t, lockstep::Range, std::span<const void* const>) {
    if (comm.rank() == 1 && scenario == "stuck_midway") {
      misbehave("stuck");
    }
  };
  comm.group().exchange(parts, lockstep::DType::float32, 3, 65'536, visit, "gradients");
}

}  // namespace

int main(int argc, char** argv) {
  const std::string_view scenario = argc > 1 ? argv[1] : "";
  const bool hosted = scenario == "stuck_in_host" || scenario == "single_thread";
  if (hosted) {
    int level = scenario == "single_thread" ? MPI_THREAD_SINGLE : MPI_THREAD_SERIALIZED;
    MPI_Init_thread(&argc, &argv, level, &level);
  }
  try {
    lockstep::launch_mpi([&](auto& comm) { run(scenario, comm); },
                         {.timeout = scenario.starts_with("stuck") ? 0.5 : 600});
  } catch (const std::exception& error) {
    std::cout << "error: " + std::string(error.what()) + '\n' << std::flush;
  }
  if (hosted) {
    MPI_Finalize();
  }
}
