// 12. Your own network, data and loss in the Trainer.
//
// A `Task` says what a step is: its micro-batches, their loss, and any metrics. The `Trainer` adds
// validation, the best model, checkpoints and resume, with the same bits on any number of ranks.

#include <unistd.h>

#include <Eigen/Core>
#include <cstdio>
#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/nn/layers.hpp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/train/trainer.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

struct Network : Module {
  Linear& hidden = add_module<Linear>("hidden", 2, 32);
  Linear& out = add_module<Linear>("out", 32, 1);

  Tensor forward(const Tensor& x) override { return out(tanh(hidden(x))); }
};

/// Learns y = a * b from (a, b). One in ten labels is far off if the data has `outliers`.
struct Product : Task {
  static constexpr std::size_t batch = 64;

  Product(Eigen::Index rows, bool outliers)
      : x(Eigen::MatrixXf::Random(rows, 2)), y(x.rowwise().prod()) {
    for (Eigen::Index row = 0; outliers && row < rows; row += 10) {
      y(row) += 5;
    }
  }

  TaskStep prepare(Module& model, const Ranks& /*ranks*/, std::size_t step) const override {
    const auto loss = [this, &model, step](const MicroBatch& part, Metrics& metrics) {
      const auto first = static_cast<Eigen::Index>(step * batch + part.begin) % x.rows();
      const auto count = static_cast<Eigen::Index>(part.size());
      const Tensor error = model(x.middleRows(first, count)) - Tensor(y.middleRows(first, count));
      metrics["close"] = (error.array<float>().abs() < 0.1F).cast<double>().mean();
      return mean(log(error * error * 25 + 1));  // Cauchy's loss, which an outlier barely pulls.
    };
    return {.micro_batches = split_batch(batch, 16), .loss = loss};
  }

  double steps_per_epoch() const override { return static_cast<double>(x.rows()) / batch; }
  std::string fingerprint() const override {
    return "labels that sum to " + std::to_string(y.sum());
  }

  Eigen::MatrixXf x;
  Eigen::MatrixXf y;
};

/// Goes on from the checkpoint in `folder`, if there is one, until step `stop_after`.
TrainResult train(const Task& data, const Task& held_out, const std::filesystem::path& folder,
                  int world, int stage, std::size_t stop_after) {
  std::vector<TrainResult> results(world);
  launch(world, [&](auto& comm) {
    Network model;
    ShardedOptimizer<AdamW> optimizer(stage, model, comm, {.lr = 2e-2});
    const auto show = [&](const StepRecord& step) {
      if (step.val_loss && comm.rank() == 0) {
        std::printf("  step %3zu, world size %d: validation loss %.6f, %3.0f%% within 0.1\n",
                    step.number, world, *step.val_loss, 100 * step.val_metrics.at("close"));
      }
    };
    Trainer trainer(model, optimizer, comm, data,
                    {.steps = 200,
                     .stop_after = stop_after,
                     .held_out = &held_out,
                     .eval_every = 40,
                     .best = folder / "best",
                     .maximize = "close",
                     .checkpoints = folder / "checkpoints",
                     .on_step = show});
    trainer.resume();
    results[comm.rank()] = trainer.run();
  });
  return results[0];
}

void lesson() {
  const std::filesystem::path folder =
      std::filesystem::temp_directory_path() / ("lockstep-trainer-" + std::to_string(getpid()));
  const Product data(1024, /*outliers=*/true);
  const Product held_out(256, /*outliers=*/false);

  std::printf("Never stopped:\n");
  const TrainResult straight = train(data, held_out, folder / "straight", 1, 0, 200);
  std::printf("Stopped after step 100, and resumed at another stage:\n");
  train(data, held_out, folder / "stopped", 2, 3, 100);
  const TrainResult resumed = train(data, held_out, folder / "stopped", 3, 1, 200);

  Network best;
  load_weights(folder / "stopped" / "best", best);
  const Eigen::MatrixXf error = best(held_out.x).to_eigen<Eigen::MatrixXf>() - held_out.y;
  const double close = (error.array().abs() < 0.1F).cast<double>().mean();
  std::filesystem::remove_all(folder);

  std::printf("\n");
  tutorial::claim(resumed.val_loss == straight.val_loss, "resuming did not change a bit");
  tutorial::claim(close == resumed.best.value_or(BestModel{}).val_metrics.at("close"),
                  "the best model, loaded again, has the score that the Trainer reported");
  tutorial::claim(close > 0.9, "it is within 0.1 of most held-out labels, despite the outliers");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
