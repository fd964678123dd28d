// The Trainer, and the readers of its checkpoints, when ranks divide the model.

#include <chrono>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/optim/adafactor.hpp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"
#include "lockstep/train/checkpoint_weights.hpp"
#include "lockstep/train/trainer.hpp"
#include "lockstep/train/windows.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace trained_layouts {

using namespace lockstep;

const GPT2Config gpt{.vocabulary = 127, .positions = 4, .width = 4, .layers = 1, .heads = 2};
const LlamaConfig llama{.vocabulary = 127,
                        .positions = 4,
                        .width = 4,
                        .layers = 1,
                        .heads = 2,
                        .key_value_heads = 2,
                        .inner = 5};
const Tokens text = Tokens::from_bytes("the heron waits, the heron wades, the heron dives");

/// Its second step cannot be read if it `fails`.
struct Data : TrainingWindows {
  explicit Data(bool is_faulty)
      : TrainingWindows(text, {.context = 4, .batch = 3, .micro_batch = 1}), fails(is_faulty) {}

  TokenBatch load(std::size_t step, const MicroBatch& part) const override {
    if (fails && step == 1 && part.begin == 1) {
      throw Error("the disk is gone");
    }
    return TrainingWindows::load(step, part);
  }

  bool fails;
};

/// Two steps on two ranks, with a fault in the data of `faulty_rank`.
void train(const std::filesystem::path& folder, const ModelConfig& config, const MeshShape& shape,
           int faulty_rank = -1) {
  launch(2, [&](Comm<Threads>& comm) {
    Mesh mesh(comm, shape);
    const std::unique_ptr<LanguageModel> model = make_model(config);
    model->split(tensor_parallel(mesh.tensor));
    ShardedModel sharded = shard(*model, mesh);
    AdamW optimizer(sharded);
    const Data data(comm.rank() == faulty_rank);
    TrainOptions options{.steps = 2};
    options.checkpoints = folder / "checkpoints";
    Trainer(*model, optimizer, comm, data, options).run();
    save_weights(folder / "exported", *model);
  });
}

Checkpoint saved_in(const std::filesystem::path& folder) {
  return find_checkpoint(folder / "checkpoints").value_or(Checkpoint{});
}

TEST_CASE("a step that is taken back leaves nothing in the islands' residuals") {
  const TempFolder folder;
  const auto run = [&](const char* name, bool faulty) {
    launch(2, [&](Comm<Threads>& comm) {
      GPT2 model(gpt);
      ZeroOptimizer<AdamW, 2> optimizer(model, comm, {}, {.islands = 3, .compress = true});
      const Data data(faulty);
      Trainer trainer(model, optimizer, comm, data, {.steps = 3, .checkpoints = folder / name});
      trainer.resume();
      trainer.run();
      save_weights(folder / name / "weights", model);
    });
  };
  run("whole", false);
  CHECK_THROWS_WITH(run("broken", true), contains("the disk is gone"));
  REQUIRE(list_checkpoints(folder / "broken").size() == 1);
  run("broken", false);
  CHECK((file_bytes(folder / "broken" / "weights") == file_bytes(folder / "whole" / "weights")));
}

TEST_CASE("timed saves are put off while they would take much of the time") {
  const auto saves = [](std::chrono::minutes longest) {
    const TempFolder folder;
    launch(1, [&](Comm<Threads>& comm) {
      GPT2 model(gpt);
      AdamW optimizer(model);
      const Data data(false);
      Trainer(model, optimizer, comm, data,
              {.steps = 20,
               .checkpoints = folder.path(),
               .save_interval = {},
               .longest_save_interval = longest,
               .keep = 20})
          .run();
    });
    return list_checkpoints(folder.path()).size();
  };
  CHECK(saves(std::chrono::minutes(0)) == 20);
  CHECK(saves(std::chrono::minutes(10)) < 20);
}

TEST_CASE("a whole model reads from a divided run's checkpoint what that run exports") {
  for (const ModelConfig& config : {ModelConfig(gpt), ModelConfig(llama)}) {
    for (const MeshShape& shape : {MeshShape{.pipeline = 2}, MeshShape{.tensor = 2}}) {
      const TempFolder here;
      train(here.path(), config, shape);
      const std::unique_ptr<LanguageModel> model = make_model(config);
      std::make_shared<detail::CheckpointWeights>(saved_in(here.path()).path)
          ->load_into(*model, config);
      save_weights(here / "read", *model);
      CHECK((file_bytes(here / "read") == file_bytes(here / "exported")));
    }
  }
}

/// Resumes `folder` in float64 for one step of AdamW, and returns the loss after it.
double one_more_step(const std::filesystem::path& folder, const MeshShape& shape, int world,
                     std::size_t slices) {
  std::vector<double> losses(static_cast<std::size_t>(world));
  launch(world, [&](Comm<Threads>& comm) {
    Mesh mesh(comm, shape);
    GPT2 model(
        {.vocabulary = 127, .positions = 4, .width = 6, .layers = 1, .heads = 6, .inner = 7});
    model.to(DType::float64);
    model.split(tensor_parallel(mesh.tensor, slices));
    ShardedModel sharded = shard(model, mesh);
    AdamW optimizer(sharded, {.lr = 0.05});
    load_checkpoint(folder, model, optimizer);
    const Data data(false);
    const auto loss = [&](const MicroBatch& part) {
      return detail::batch_loss(model, data.load(0, part));
    };
    accumulate(model, split_batch(2, 1), loss);
    optimizer.step();
    save_checkpoint(folder, model, optimizer, {});
    losses[static_cast<std::size_t>(comm.rank())] = evaluate(model, split_batch(2, 1), loss);
  });
  return losses[0];
}

TEST_CASE("a run may change its slices, and goes on as before but for rounding") {
  const TempFolder here;
  const auto whole = [&] { return Approx(one_more_step(here / "whole", {}, 1, 1)).epsilon(1e-9); };
  CHECK(one_more_step(here / "cut", {}, 2, 1) == whole());
  CHECK(one_more_step(here / "cut", {.tensor = 2}, 4, 2) == whole());
  CHECK(one_more_step(here / "cut", {.pipeline = 2}, 2, 3) == whole());
  CHECK_THROWS_WITH(one_more_step(here / "cut", {}, 1, 1), contains("in 3 slices"));
}

TEST_CASE("state that is shared between weights cannot be cut into other slices") {
  const TempFolder here;
  GPT2 whole(gpt);
  Adafactor first(whole);
  detail::batch_loss(whole, Data(false).load(0, {0, 1})).backward();
  first.step();
  save_checkpoint(here.path(), whole, first, {});
  GPT2 split(gpt);
  split.split(TensorParallel(2));
  Adafactor second(split);
  CHECK_THROWS_WITH(load_checkpoint(here.path(), split, second), contains("must keep its slices"));
}

TEST_CASE("data that fails on one of a model's ranks is named, and the steps before it are saved") {
  for (const MeshShape& shape : {MeshShape{.pipeline = 2}, MeshShape{.tensor = 2}}) {
    for (const int rank : {0, 1}) {
      const TempFolder here;
      CHECK_THROWS_WITH(train(here.path(), gpt, shape, rank), contains("the disk is gone"));
      CHECK(saved_in(here.path()).info.step == 1);
    }
  }
}

}  // namespace trained_layouts
