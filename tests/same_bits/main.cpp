// Checks the pinned hashes at each number of threads that its arguments give.

#include <cinttypes>
#include <cstdio>
#include <exception>
#include <string>

#include "lockstep/kernels/cpu.hpp"
#include "same_bits/runs.hpp"

namespace {

/// No training run has a product of one row, which has a kernel of its own.
bool lone_row_has_its_bits() {
  using namespace lockstep;
  Linear layer(900, 37);
  layer.weight.freeze();
  quantize_frozen(layer, BaseType::q4);
  const Tensor rows = randn({2, 900}, Random(1));
  return layer(slice(rows, 0, 0, 1)).to_vector() == slice(layer(rows), 0, 0, 1).to_vector();
}

}  // namespace

int main(int argc, char** argv) try {
  int wrong = 0;
  for (int index = 1; index < argc; ++index) {
    lockstep::set_num_threads(std::stoul(argv[index]));
    const int before = wrong;
    for (const lockstep::pinned::Run& run : lockstep::pinned::runs) {
      if (const std::uint64_t hash = hash_of(run); hash != run.hash) {
        std::printf("%s: 0x%016" PRIx64 " is not the pinned hash\n", std::string(run.name).c_str(),
                    hash);
        ++wrong;
      }
    }
    if (!lone_row_has_its_bits()) {
      std::printf("a row times q4 has other bits alone than in a batch\n");
      ++wrong;
    }
    std::printf("%s, %s threads: %s\n", std::string(lockstep::kernels_in_use()).c_str(),
                argv[index], wrong == before ? "as pinned" : "DIFFERENT");
  }
  return wrong == 0 && argc > 1 ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
