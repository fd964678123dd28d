// 14. Mixtures of experts, and expert parallelism.
//
// A mixture has many small MLPs, and a router sends each token to a few of them. That takes much
// memory and little arithmetic. Stage 3 shards the experts, but then gathers their weights for
// every pass. Expert parallelism leaves each expert on one rank, and sends it the tokens instead,
// by all-to-all. That is cheaper whenever a micro-batch's tokens are smaller than the experts.

#include <cstdio>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/parallel/expert_parallel.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

constexpr std::size_t steps = 150;

struct SparseNetwork : Sequential {
  SparseNetwork() {
    add<Linear>(2, 16);
    // The balancing loss keeps the router from sending every token to the same experts.
    add<MixtureOfExperts>(ExpertOptions{.width = 16,
                                        .inner = 32,
                                        .experts = 8,
                                        .top_k = 2,
                                        .balance = 0.001,
                                        .init_deviation = 0.2});
    add<Linear>(16, 1);
  }
};

struct Run {
  std::size_t held = 0;
  std::size_t sent = 0;
  double loss = 0;
  std::vector<double> weights;
};

/// Returns what rank 0 saw.
Run train(const char* name, int world, int stage, int expert_ranks) {
  std::vector<Run> runs(static_cast<std::size_t>(world));
  launch(world, [&](Comm<Threads>& comm) {
    manual_seed(0);
    SparseNetwork model;
    divide_experts(model, expert_ranks);  // The only line that expert parallelism adds.
    ShardedOptimizer<AdamW> optimizer(stage, model, comm, {.lr = 5e-3});
    const std::size_t before = comm.bytes_sent();
    std::size_t step = 0;
    const auto loss = [&](const MicroBatch& samples) {
      return tutorial::loss_on(model, step, samples);
    };
    for (; step < steps; ++step) {
      accumulate(model, split_batch(64, 16), loss);
      optimizer.step();
    }
    runs[static_cast<std::size_t>(comm.rank())] = {
        optimizer.memory_bytes().params, (comm.bytes_sent() - before) / steps,
        evaluate(model, split_batch(512, 64), loss), tutorial::weights_of(model, optimizer)};
  });
  std::printf("%-18s %5d %12zu %13zu %9.5f  %016llx\n", name, world, runs[0].held, runs[0].sent,
              runs[0].loss, tutorial::fingerprint(runs[0].weights));
  return runs[0];
}

void lesson() {
  std::printf("%-18s %5s %12s %13s %9s  %s\n", "", "ranks", "bytes held", "bytes a step", "loss",
              "weights");
  const Run alone = train("one rank", 1, 0, 1);
  const Run gathered = train("stage 3", 4, 3, 1);
  const Run divided = train("four expert ranks", 4, 0, 4);
  std::printf("\n");

  tutorial::claim(alone.loss < 0.05, "the mixture learns");
  tutorial::claim(3 * divided.held < alone.held, "an expert rank holds about a quarter of it");
  tutorial::claim(3 * divided.sent < gathered.sent,
                  "it sends less than a third of what stage 3 does");
  tutorial::claim(gathered.weights == alone.weights && divided.weights == alone.weights,
                  "all three give the same bits");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
