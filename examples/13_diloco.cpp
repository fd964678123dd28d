// 13. Islands and DiLoCo: training across a slow link.
//
// ZeRO sends the whole gradient for every round of micro-batches. With islands, a step's
// micro-batches are divided into a fixed number of parts, and each part is summed before any is
// sent. DiLoCo goes further: each island trains its own copy for many steps, and only then do they
// combine their changes. The number of islands is part of the recipe, and the number of ranks is
// not. So if a machine is lost, the others can run its islands and end with the same weights.

#include <cstdio>
#include <functional>
#include <memory>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/parallel/diloco.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

constexpr std::size_t steps = 400;
constexpr AdamW::Options adam{.lr = 3e-3};

using MakeOptimizer = std::function<std::unique_ptr<Optimizer>(Module&, Comm<Threads>&)>;

struct Run {
  std::size_t sent = 0;
  double loss = 0;
  std::vector<double> weights;
};

/// The loop is the same for all three ways. Returns what rank 0 saw.
Run train(const char* name, int world, const MakeOptimizer& make_optimizer) {
  std::vector<Run> runs(static_cast<std::size_t>(world));
  launch(world, [&](Comm<Threads>& comm) {
    manual_seed(0);
    tutorial::Network model;
    const std::unique_ptr<Optimizer> optimizer = make_optimizer(model, comm);
    const std::size_t before = comm.bytes_sent();
    std::size_t step = 0;
    const auto loss = [&](const MicroBatch& samples) {
      return tutorial::loss_on(model, step, samples);
    };
    for (; step < steps; ++step) {
      accumulate(model, split_batch(64, 8), loss);
      optimizer->step();
    }
    optimizer->finish();  // Averages DiLoCo's islands, unless they have just met.
    runs[static_cast<std::size_t>(comm.rank())] = {(comm.bytes_sent() - before) / steps,
                                                   evaluate(model, split_batch(512, 64), loss),
                                                   tutorial::weights_of(model, *optimizer)};
  });
  std::printf("%-16s %5d %13zu %10.5f  %016llx\n", name, world, runs[0].sent, runs[0].loss,
              tutorial::fingerprint(runs[0].weights));
  return runs[0];
}

void lesson() {
  const MakeOptimizer zero = [](Module& model, Comm<Threads>& comm) {
    return std::make_unique<ZeroOptimizer<AdamW, 2>>(model, comm, adam);
  };
  const MakeOptimizer islands = [](Module& model, Comm<Threads>& comm) {
    return std::make_unique<ZeroOptimizer<AdamW, 2>>(model, comm, adam, ShardOptions{.islands = 2});
  };
  const MakeOptimizer diloco = [](Module& model, Comm<Threads>& comm) {
    return std::make_unique<DiLoCo<AdamW>>(/*stage=*/2, model, comm, adam,
                                           ShardOptions{.islands = 2, .compress = true},
                                           DiLoCoOptions{.sync_every = 10});
  };

  std::printf("%-16s %5s %13s %10s  %s\n", "", "ranks", "bytes a step", "loss", "weights");
  const Run plain = train("stage 2", 2, zero);
  const Run summed = train("two islands", 2, islands);
  const Run summed_alone = train("two islands", 1, islands);
  const Run local = train("DiLoCo in int8", 2, diloco);
  const Run local_alone = train("DiLoCo in int8", 1, diloco);
  std::printf("\n");

  tutorial::claim(2 * summed.sent < plain.sent, "islands send less than half of what stage 2 does");
  tutorial::claim(30 * local.sent < summed.sent, "DiLoCo sends less than a thirtieth of that");
  tutorial::claim(local.loss < 0.02, "it still learns");
  tutorial::claim(summed.weights == summed_alone.weights && local.weights == local_alone.weights,
                  "one rank can run both islands, and gets the same bits");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
