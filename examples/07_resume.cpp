// 7. Stop, reshard and resume.
//
// A checkpoint holds everything that the next step depends on: the weights, the optimizer's state,
// and the counters behind dropout. Each rank writes its own part, but the parts are indexed by
// parameter and element, not by rank. So any number of ranks, at any stage, can load them.

#include <unistd.h>

#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/io.hpp"
#include "lockstep/lockstep.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

constexpr Schedule schedule{.lr = 1e-2, .warmup = 10, .steps = 90};

/// With dropout, so that a run which forgot its random state would end elsewhere.
struct Model : Sequential {
  Model() {
    add<Linear>(2, 48);
    add<Tanh>();
    add<Dropout>(0.1);
    add<Linear>(48, 1);
  }
};

/// One life of a job. It continues from `folder` if that holds a checkpoint, trains until
/// `stop_after` steps are done, saves, and gives the weights.
std::vector<double> job(const std::filesystem::path& folder, int world, int stage,
                        std::size_t stop_after) {
  std::vector<std::vector<double>> weights(world);
  launch(world, [&](auto& comm) {
    Model model;
    ShardedOptimizer<AdamW> optimizer(stage, model, comm);

    // Loading and saving are collectives: every rank calls them.
    const std::optional<Checkpoint> found = load_checkpoint(folder, model, optimizer);
    const std::size_t first = found ? found->info.step : 0;

    // The data and the rate are functions of the step, so they have no state to save.
    double loss = 0;
    for (std::size_t step = first; step < stop_after; ++step) {
      loss = accumulate(model, split_batch(48, 8), [&](const MicroBatch& samples) {
        return tutorial::loss_on(model, step, samples);
      });
      optimizer.set_lr(schedule(step));
      optimizer.step();
    }

    // The new checkpoint appears whole or not at all, even if the process is killed meanwhile.
    save_checkpoint(folder, model, optimizer, {.step = stop_after});

    weights[comm.rank()] = tutorial::weights_of(model, optimizer);
    if (comm.rank() == 0) {
      std::printf("  steps %2zu to %2zu on %d ranks at stage %d: loss %.6f, weights %016llx\n",
                  first, stop_after, world, stage, loss, tutorial::fingerprint(weights[0]));
    }
  });
  return weights[0];
}

void lesson() {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("lockstep-resume-" + std::to_string(getpid()));

  std::printf("Never stopped:\n");
  const std::vector<double> straight = job(folder / "straight", 2, 2, schedule.steps);

  std::printf("Stopped twice:\n");
  job(folder / "stopped", /*world=*/4, /*stage=*/3, /*stop_after=*/30);
  job(folder / "stopped", /*world=*/3, /*stage=*/1, /*stop_after=*/60);
  // Had this life started afresh instead of resuming, another seed would show it.
  manual_seed(99);
  const std::vector<double> resumed = job(folder / "stopped", 5, 0, schedule.steps);

  std::printf("The newest two checkpoints are kept:\n");
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder / "stopped")) {
    if (entry.is_regular_file()) {
      std::printf("  %s\n", entry.path().lexically_relative(folder).c_str());
    }
  }
  std::filesystem::remove_all(folder);

  std::printf("\n");
  tutorial::claim(resumed == straight, "stopping and resharding did not change a bit");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
