#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/io/hugging_face/hub_cache.hpp"
#include "lockstep/nn/glob.hpp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/optim/schedule.hpp"
#include "lockstep/train/inference.hpp"
#include "lockstep/train/open_model.hpp"
#include "lockstep/train/trainer.hpp"
#include "lockstep/train/windows.hpp"

#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace trainer_tests {

using namespace lockstep;

const ModelSource source{.config = GPT2Config{.vocabulary = 128,
                                              .positions = 4,
                                              .width = 4,
                                              .layers = 1,
                                              .heads = 1,
                                              .residual_dropout = 0.2}};
const Tokens text = Tokens::from_bytes("the otter sleeps, the otter sings, the otter swims");
constexpr WindowOptions windows{.context = 4, .batch = 3, .micro_batch = 1};
constexpr Schedule schedule{.lr = 0.01, .warmup = 2, .steps = 4};

/// Data of which one micro-batch of one step cannot be read.
struct Unreadable : TrainingWindows {
  explicit Unreadable(std::size_t its_step) : TrainingWindows(text, windows), bad_step(its_step) {}

  TokenBatch load(std::size_t step, const MicroBatch& part) const override {
    if (step == bad_step && part.begin == 1) {
      throw Error("the disk is gone");
    }
    return TrainingWindows::load(step, part);
  }

  std::size_t bad_step;
};

/// Resumes and runs a job in `folder`, and returns the file of its weights.
std::string job(const std::filesystem::path& folder, int world, int stage, const Batches& batches,
                TrainOptions options = {}) {
  options.steps = 4;
  options.schedule = schedule;
  options.checkpoints = folder / "checkpoints";
  launch(world, [&](auto& comm) {
    const auto model = source.build();
    ShardedModel sharded = shard(*model, comm, {.stage = stage});
    AdamW optimizer(sharded);
    Trainer trainer(*model, optimizer, comm, batches, options);
    trainer.resume();
    trainer.run();
    save_weights(folder / "weights", *model);
  });
  return file_bytes(folder / "weights");
}

std::size_t saved_step(const std::filesystem::path& folder) {
  return find_checkpoint(folder / "checkpoints").value_or(Checkpoint{}).info.step;
}

TEST_CASE("a Trainer on any ranks gives the bytes of a loop written by hand") {
  const TempFolder here;
  const TrainingWindows batches(text, windows);
  const auto model = source.build();
  AdamW optimizer(*model);
  for (std::size_t step = 0; step < 4; ++step) {
    accumulate(*model, split_batch(3, 1), [&](const MicroBatch& part) {
      return detail::batch_loss(*model, batches.load(step, part));
    });
    optimizer.clip_grad_norm(1);
    optimizer.set_lr(schedule(step));
    optimizer.step();
  }
  save_weights(here / "by hand", *model);
  const HeldOutWindows held_out(text.slice({0, 15}), windows);
  CHECK((job(here / "run", 2, 3, batches, {.held_out = &held_out, .eval_every = 1}) ==
         file_bytes(here / "by hand")));
}

TEST_CASE("data that fails on one rank ends the run on all, with the steps before it saved") {
  const TempFolder here;
  const TrainingWindows batches(text, windows);
  const std::string whole = job(here / "whole", 1, 0, batches);
  for (const int stage : {0, 3}) {
    const std::filesystem::path folder = here / std::to_string(stage);
    CHECK_THROWS_WITH(job(folder, 2, stage, Unreadable(2)), contains("the disk is gone"));
    CHECK(saved_step(folder) == 2);
    CHECK((job(folder, 3, 1, batches) == whole));
  }
}

TEST_CASE("a Trainer refuses a checkpoint of other data, and ranks whose data differs") {
  const TempFolder here;
  const TrainingWindows batches(text, windows);
  const TrainingWindows other(text.slice({1, 40}), windows);
  job(here.path(), 1, 0, batches, {.stop_after = 1});
  CHECK_THROWS_WITH(job(here.path(), 2, 2, other), contains("the data is different"));
  const auto program = [&](auto& comm) {
    const auto model = source.build();
    ShardedOptimizer<AdamW> optimizer(1, *model, comm);
    const Trainer trainer(*model, optimizer, comm, comm.rank() == 0 ? batches : other,
                          {.steps = 1});
  };
  CHECK_THROWS_WITH(launch(2, program), contains("training data"));
}

TEST_CASE("one rank's wish to stop ends the step on all, and each gets the generated tokens") {
  const TrainingWindows batches(text, windows);
  std::vector<TrainResult> results(3);
  std::vector<std::vector<std::int32_t>> tokens(3);
  launch(3, [&](auto& comm) {
    const auto model = source.build();
    ShardedOptimizer<AdamW> optimizer(3, *model, comm);
    int asked = 0;
    const auto should_stop = [&] { return comm.rank() == 2 && ++asked == 2; };
    const auto rank = static_cast<std::size_t>(comm.rank());
    results[rank] =
        Trainer(*model, optimizer, comm, batches, {.steps = 9, .should_stop = should_stop}).run();
    tokens[rank] = generate_sharded(*model, comm, std::vector{1, 2}, {.tokens = 5});
  });
  for (std::size_t rank = 0; rank < 3; ++rank) {
    CHECK((results[rank].step == 2 && results[rank].interrupted));
    CHECK((tokens[rank].size() == 5 && tokens[rank] == tokens[0]));
  }
}

TEST_CASE("held-out windows have every token but the first as a target, once") {
  std::mt19937 random(1);
  const auto from_one_to = [&](std::size_t most) { return 1 + random() % most; };
  for (int trial = 0; trial < 50; ++trial) {
    const Tokens tokens = text.slice({0, 1 + from_one_to(text.size() - 1)});
    const HeldOutWindows data(
        tokens,
        {.context = from_one_to(9), .batch = from_one_to(5), .micro_batch = from_one_to(5)});
    std::vector<std::int32_t> targets;
    double weight = 0;
    for (std::size_t step = 0; step < detail::held_out_batches(data); ++step) {
      for (const MicroBatch& part : data.micro_batches(step)) {
        for (const double target : data.load(step, part).targets.to_vector()) {
          targets.push_back(static_cast<std::int32_t>(target));
        }
        weight += part.weight;
      }
    }
    CHECK(targets == tokens.slice({1, tokens.size()}).to_vector());
    CHECK(weight == static_cast<double>(targets.size()));
  }
}

TEST_CASE("with every parameter frozen a step changes nothing, so a Trainer refuses to run") {
  const TempFolder here;
  const TrainingWindows batches(text, windows);
  launch(1, [&](auto& comm) {
    const auto model = source.build({.freeze = {"*"}});
    save_weights(here / "before", *model);
    AdamW optimizer(*model);
    accumulate(*model, split_batch(3, 1), [&](const MicroBatch& part) {
      return detail::batch_loss(*model, batches.load(0, part));
    });
    optimizer.step();
    save_weights(here / "after", *model);
    CHECK_THROWS_WITH(Trainer(*model, optimizer, comm, batches, {.steps = 1}).run(),
                      contains("nothing to train"));
  });
  CHECK(file_bytes(here / "before") == file_bytes(here / "after"));
}

TEST_CASE("a glob matches whole parts of a name, and a hub name cannot leave the cache") {
  const std::string name = "transformer.h.10.ln_1.weight";
  for (const char* glob : {"h.10", "ln_1.weight", "h.1?", "transformer", "*"}) {
    CHECK(detail::matches_glob(glob, name));
  }
  for (const char* glob : {"h.1", "former", "ln"}) {
    CHECK_FALSE(detail::matches_glob(glob, name));
  }
  CHECK((detail::is_hub_name("gpt2") && detail::is_hub_name("Qwen/Qwen2.5-0.5B")));
  for (const char* other : {"", "../x", "a/..", "/a", "a/", "a/b/c", "a b", "-a"}) {
    CHECK_FALSE(detail::is_hub_name(other));
  }
}

}  // namespace trainer_tests
