// Learns y = 3x under ZeRO stage 3, and prints the weight.

#include <cstdio>
#include <exception>

#include <lockstep/lockstep.hpp>
#ifdef WITH_COMPONENTS
#include <lockstep/comm/mpi.hpp>
#include <lockstep/io.hpp>
#endif

template <class Backend>
void train(lockstep::Comm<Backend>& comm) {
  lockstep::Linear model(1, 1, false);
  lockstep::ZeroOptimizer<lockstep::SGD, 3> optimizer(model, comm, {.lr = 0.1});
  for (int step = 0; step < 50; ++step) {
    const lockstep::Tensor x = lockstep::Tensor::full({1, 1}, 1 + comm.rank());
    optimizer.gather();
    optimizer.zero_grad();
    mse_loss(model(x), 3 * x).backward();
    optimizer.step();
  }
#ifdef WITH_COMPONENTS
  lockstep::save_weights("weights.safetensors", model);
#endif
  const double weight = optimizer.weights(model.weight).item();
  if (comm.rank() == 0) {
    std::printf("%.3f\n", weight);
  }
}

int main() {
  try {
#ifdef WITH_COMPONENTS
    lockstep::launch_mpi(train<lockstep::Mpi>);
#else
    lockstep::launch(2, train<lockstep::Threads>);
#endif
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
