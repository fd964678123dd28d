// 8. The same program on MPI.
//
// Threads end at the edge of one machine. To go past it, start one process for each rank:
//
//     mpirun -n 3 build/examples/08_mpi
//     mpirun -n 8 --hostfile hosts build/examples/08_mpi
//
// The training function stays as it is. Include lockstep/comm/mpi.hpp, link lockstep::mpi, and call
// `launch_mpi` where you called `launch`. The world size is mpirun's.

#include <unistd.h>

#include <cstdint>
#include <cstdio>
#include <span>
#include <vector>

#include "lockstep/comm/mpi.hpp"
#include "lockstep/lockstep.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

struct Run {
  double loss = 0;
  std::vector<double> weights;
};

/// `Backend` is `Threads` or `Mpi`. Nothing else here depends on which.
template <class Backend>
Run train(Comm<Backend>& comm) {
  tutorial::Network model;
  // On a network, gradients travel while backward runs, and the next layer is fetched while this
  // one computes. That is automatic, and changes no bit.
  ZeroOptimizer<AdamW, 3> optimizer(model, comm, {.lr = 1e-2});

  Run run;
  for (std::size_t step = 0; step < 40; ++step) {
    run.loss = accumulate(model, split_batch(48, 8), [&](const MicroBatch& samples) {
      return tutorial::loss_on(model, step, samples);
    });
    optimizer.step();
  }
  run.weights = tutorial::weights_of(model, optimizer);
  return run;
}

/// What rank 0 does afterwards, by itself: the same training on two threads.
void compare_with_threads(const Run& processes, std::size_t world) {
  std::vector<Run> threads(2);
  launch(2, [&](auto& comm) { threads[comm.rank()] = train(comm); });

  std::printf("%zu processes: loss %.6f, weights %016llx\n", world, processes.loss,
              tutorial::fingerprint(processes.weights));
  std::printf("2 threads:   loss %.6f, weights %016llx\n\n", threads[0].loss,
              tutorial::fingerprint(threads[0].weights));
  // This holds between machines too, if they run one build on one kind of CPU.
  tutorial::claim(processes.weights == threads[0].weights, "MPI and threads give the same bits");
}

void lesson() {
  Run run;
  int rank = 0;
  std::vector<std::int64_t> process_ids;

  // This starts MPI, and calls the function once, on this thread. If one rank throws, every rank
  // gets an error that names it.
  launch_mpi([&](auto& comm) {
    // Processes share no variables, so what rank 0 is to print must be sent to it.
    const std::vector<std::int64_t> mine{getpid()};
    process_ids.resize(comm.size());
    comm.all_gather(std::span{mine}, std::span{process_ids});

    rank = comm.rank();
    run = train(comm);
  });

  if (rank == 0) {
    for (std::size_t peer = 0; peer < process_ids.size(); ++peer) {
      std::printf("rank %zu is process %lld\n", peer, static_cast<long long>(process_ids[peer]));
    }
    compare_with_threads(run, process_ids.size());
  }
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
