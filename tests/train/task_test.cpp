// The Trainer with a module and a Task of the user's own.

#include "lockstep/train/task.hpp"

#include <cmath>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/mesh.hpp"
#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/sharded_model.hpp"
#include "lockstep/io/hugging_face/pretrained.hpp"
#include "lockstep/nn/normalization.hpp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/train/trainer.hpp"
#include "lockstep/train/windows.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace task_tests {

using namespace lockstep;

struct Classifier : Sequential {
  explicit Classifier(std::size_t width = 5) {
    add<Linear>(2, width);
    add<BatchNorm1d>(width);
    add<Dropout>(0.1);
    add<Linear>(width, 2);
  }
};

/// Two steps of 11 points, whose class is whether the first coordinate is the larger.
struct Points : Task {
  explicit Points(std::uint64_t its_seed) : seed(its_seed) {}

  std::pair<Tensor, Tensor> load(std::size_t first, std::size_t count) const {
    std::vector<float> x;
    std::vector<std::int32_t> y;
    for (std::size_t index = first; index < first + count; ++index) {
      const auto a = static_cast<float>(Random(seed).uniform(2 * index));
      const auto b = static_cast<float>(Random(seed).uniform(2 * index + 1));
      x.insert(x.end(), {a, b});
      y.push_back(a > b ? 1 : 0);
    }
    return {Tensor({count, 2}, x), Tensor({count}, y)};
  }

  TaskStep prepare(Module& model, const Ranks& /*ranks*/, std::size_t step) const override {
    const auto loss = [this, &model, step](const MicroBatch& part, Metrics& metrics) {
      const auto [x, y] = load(step % 2 * 11 + part.begin, part.size());
      const Tensor logits = model(x);
      metrics["accuracy"] = accuracy(logits, y).item();
      metrics["square"] = mean(logits * logits).item();
      if (part.begin == 8) {
        metrics[" 7 in the\nlast"] = 1;
      }
      return cross_entropy(logits, y);
    };
    return {.micro_batches = split_batch(11, 4), .loss = loss};
  }

  void derive_metrics(Metrics& means) const override {
    means["rms"] = std::sqrt(means.at("square"));
  }
  double steps_per_epoch() const override { return 2; }
  std::string fingerprint() const override { return "points " + std::to_string(seed); }

  std::uint64_t seed;
};

/// Held-out data whose metric "score" is the next of `scores` at each validation, or absent for -1.
struct Scripted : Points {
  explicit Scripted(std::vector<double> all) : Points(2), scores(std::move(all)) {}

  double steps_per_epoch() const override { return 1; }
  void derive_metrics(Metrics& means) const override {
    if (const double score = scores.at(next++); score != -1) {
      means["score"] = score;
    }
  }

  std::vector<double> scores;
  mutable std::size_t next = 0;
};

struct Layout {
  int world = 1;
  int stage = 0;
  MeshShape mesh{};
  bool shared_files = true;
};

struct Outcome {
  TrainResult result;
  std::vector<Metrics> metrics;  ///< Each step's, and then its validation's.
  std::string weights;
};

/// Resumes and runs four steps in `folder`. Every rank must see the same metrics.
Outcome train(const std::filesystem::path& folder, const Layout& layout, const Task& data,
              TrainOptions options, std::size_t width = 5) {
  options.steps = 4;
  options.eval_every = 1;
  options.best = folder / "best";
  options.checkpoints = folder / "checkpoints";
  std::vector<Outcome> seen(static_cast<std::size_t>(layout.world));
  const auto program = [&](Comm<Threads>& comm) {
    Outcome& mine = seen[static_cast<std::size_t>(comm.rank())];
    Mesh mesh(comm, layout.mesh);
    manual_seed(0);
    Classifier model(width);
    ShardedModel sharded = shard(model, mesh, {.stage = layout.stage});
    AdamW optimizer(sharded, {.lr = 0.1});
    TrainOptions own = options;
    if (!layout.shared_files && comm.rank() != 0) {
      own.best = own.checkpoints = no_such_folder;
    }
    own.on_step = [&](const StepRecord& step) {
      mine.metrics.insert(mine.metrics.end(), {step.metrics, step.val_metrics});
    };
    Trainer trainer(model, optimizer, comm, data, own);
    trainer.resume();
    mine.result = trainer.run();
    save_weights(folder / "weights", model);
  };
  launch(layout.world, program, {.shared_files = layout.shared_files});
  for (const Outcome& other : seen) {
    CHECK((seen.size() == 1 || other.metrics == seen[0].metrics));
  }
  seen[0].weights = file_bytes(folder / "weights");
  return seen[0];
}

BestModel best_of(const Outcome& outcome) {
  REQUIRE(outcome.result.best.has_value());
  return outcome.result.best.value_or(BestModel{});
}

/// The loss and the metrics of a saved model, from one forward pass over all of `data`.
BestModel score_by_hand(const std::filesystem::path& weights, const Points& data) {
  Classifier model;
  load_weights(weights, model);
  model.eval();
  const auto [x, y] = data.load(0, 22);
  const Tensor logits = model(x);
  return {.val_loss = cross_entropy(logits, y).item(),
          .val_metrics = {{"accuracy", accuracy(logits, y).item()},
                          {"rms", std::sqrt(mean(logits * logits).item())},
                          {" 7 in the\nlast", 6.0 / 22}}};
}

void check_score(const BestModel& found, const BestModel& expected) {
  CHECK(found.val_loss == Approx(expected.val_loss).epsilon(1e-5));
  for (const auto& entry : expected.val_metrics) {
    CHECK(found.val_metrics.at(entry.first) == Approx(entry.second).epsilon(1e-5));
  }
}

TEST_CASE("a task's metrics are means over its samples, with the same bits in any layout") {
  const TempFolder here;
  const Points data(1);
  const Points held_out(2);
  const Outcome alone = train(here / "alone", {}, data, {.held_out = &held_out});
  check_score({4, alone.result.val_loss.value_or(0), alone.result.val_metrics},
              score_by_hand(here / "alone/weights", held_out));
  CHECK(alone.metrics.at(2).at(" 7 in the\nlast") == 3.0 / 11);

  int number = 0;
  for (const Layout& layout :
       {Layout{2, 3}, Layout{4, 1}, Layout{4, 2, {.pipeline = 2}}, Layout{2, 0, {.tensor = 2}}}) {
    const std::filesystem::path folder = here / std::to_string(++number);
    CAPTURE(number);
    const Outcome other = train(folder, layout, data, {.held_out = &held_out});
    CHECK(other.metrics == alone.metrics);
    CHECK((other.weights == alone.weights));
    for (const char* file : {"best/model.safetensors", "best/validation.json"}) {
      CHECK((file_bytes(folder / file) == file_bytes(here / "alone" / file)));
    }
  }
}

TEST_CASE("a named metric chooses the best model, which a NaN never replaces") {
  const TempFolder here;
  const Points data(1);
  const std::vector<double> scores{std::nan(""), 2, 5, 4, 1};
  const Scripted first(scores);
  const Scripted second(scores);
  CHECK(best_of(train(here / "most", {}, data, {.held_out = &first, .maximize = "score"})).step ==
        2);
  CHECK(best_of(train(here / "least", {}, data, {.held_out = &second, .minimize = "score"})).step ==
        4);
  CHECK((train(here / "two", {}, data, {.stop_after = 2}).weights ==
         file_bytes(here / "most/best/model.safetensors")));

  const Scripted gaps({1, -1, 4, -1, 2});
  CHECK(best_of(train(here / "gaps", {}, data, {.held_out = &gaps, .maximize = "score"})).step ==
        2);

  // The record of the best model outlasts a resume, and is not measured again.
  const Scripted later({3});
  CHECK(best_of(train(here / "most", {}, data, {.held_out = &later, .maximize = "score"}))
            .val_metrics.at("score") == 5);
}

TEST_CASE("the loss breaks a tie in the metric") {
  const TempFolder here;
  const Points data(1);
  const Points held_out(3);
  const std::size_t by_loss = best_of(train(here / "loss", {}, data, {.held_out = &held_out})).step;
  CHECK(by_loss > 0);
  const Outcome tied =  // This metric never changes.
      train(here / "tied", {}, data, {.held_out = &held_out, .maximize = " 7 in the\nlast"});
  CHECK(best_of(tied).step == by_loss);
}

TEST_CASE("on other held-out data, a resume scores the best model again, with its own buffers") {
  const Points data(1);
  const Points held_out(3);
  for (const Layout& layout : {Layout{}, Layout{2, 3}, Layout{2, 1, {.pipeline = 2}},
                               Layout{3, 3, {}, false}, Layout{4, 1, {.pipeline = 2}, false}}) {
    const TempFolder here;
    const Scripted before({1, 9, 2, 3});
    train(here / "run", {}, data, {.stop_after = 3, .held_out = &before, .maximize = "score"});
    const BestModel expected = score_by_hand(here / "run/best", held_out);
    // The logits only grow, so nothing betters the model of step 1.
    const Outcome resumed =
        train(here / "run", layout, data, {.held_out = &held_out, .minimize = "rms"});
    CHECK(best_of(resumed).step == 1);
    check_score(best_of(resumed), expected);
    CHECK((resumed.weights == train(here / "straight", {}, data, {}).weights));
  }
}

TEST_CASE("a best model of another network is replaced, and changes nothing in the run") {
  const TempFolder here;
  const Points data(1);
  const Points before(2);
  const Points held_out(3);
  train(here / "run", {}, data, {.held_out = &before}, 7);
  std::filesystem::remove_all(here / "run/checkpoints");
  const Outcome again = train(here / "run", {2, 3}, data, {.held_out = &held_out});
  CHECK((again.weights == train(here / "fresh", {}, data, {}).weights));
  check_score(best_of(again), score_by_hand(here / "run/best", held_out));
}

/// Changes each step of `Points` before it runs.
struct Edited : Points {
  using Edit = std::function<void(TaskStep&, const Ranks&, std::size_t)>;

  explicit Edited(Edit its_edit) : Points(1), edit(std::move(its_edit)) {}

  TaskStep prepare(Module& model, const Ranks& ranks, std::size_t step) const override {
    TaskStep work = Points::prepare(model, ranks, step);
    edit(work, ranks, step);
    return work;
  }

  Edit edit;
};

TEST_CASE("a check that fails on one rank ends the run on all, with the steps before it saved") {
  const bool has_work = GENERATE(false, true);
  const TempFolder here;
  const Edited faulty([&](TaskStep& work, const Ranks& ranks, std::size_t step) {
    if (step == 2 && !has_work) {
      work = {};
    }
    if (step == 2 && ranks.rank() == 1) {
      work.check = [] { throw Error("the labels are gone"); };
    }
  });
  CHECK_THROWS_WITH(train(here / "run", {2, 3}, faulty, {}), contains("the labels are gone"));
  CHECK(find_checkpoint(here / "run/checkpoints").value_or(Checkpoint{}).info.step == 2);
  CHECK((train(here / "run", {}, Points(1), {}).weights ==
         train(here / "straight", {}, Points(1), {}).weights));
}

/// Picks its step's labels with the model, on all ranks together, as sampling for a reward does.
struct SelfLabelled : Points {
  SelfLabelled() : Points(1) {}

  TaskStep prepare(Module& model, const Ranks& /*ranks*/, std::size_t step) const override {
    const Tensor x = load(step, 4).first;
    const double level =
        evaluate(model, split_batch(1, 1), [&](const MicroBatch&) { return mean(model(x)); });
    const auto loss = [&model, x, level](const MicroBatch& part, Metrics& metrics) {
      const Tensor error = model(slice(x, 0, part.begin, part.end)) - (level + 1);
      metrics["square"] = level * level;
      return mean(error * error);
    };
    return {.micro_batches = split_batch(4, 2), .loss = loss};
  }
};

TEST_CASE("a task may run the sharded model while it prepares a step") {
  const TempFolder here;
  const SelfLabelled task;
  const Outcome alone = train(here / "alone", {}, task, {.held_out = &task});
  train(here / "run", {3, 3}, task, {.stop_after = 2, .held_out = &task});
  const Outcome resumed = train(here / "run", {2, 3}, task, {.held_out = &task});
  CHECK((resumed.weights == alone.weights));
  CHECK(resumed.result.val_metrics == alone.result.val_metrics);
}

struct NextToken : Points {
  NextToken() : Points(0) {}

  TaskStep prepare(Module& model, const Ranks& /*ranks*/, std::size_t /*step*/) const override {
    const auto loss = [&model](const MicroBatch& /*part*/, Metrics& metrics) {
      const Tensor ids({1, 3}, std::vector{1, 2, 3});
      metrics["square"] = 1;
      return -mean(dynamic_cast<LanguageModel&>(model).log_probs(ids, ids));
    };
    return {.micro_batches = split_batch(1, 1), .loss = loss};
  }
};

TEST_CASE("a language model's best is a model folder, whatever its task") {
  const TempFolder here;
  launch(1, [&](auto& comm) {
    GPT2 model({.vocabulary = 5, .positions = 4, .width = 4, .layers = 1, .heads = 1});
    AdamW optimizer(model);
    const NextToken task;
    Trainer(model, optimizer, comm, task, {.steps = 1, .held_out = &task, .best = here / "best"})
        .run();
  });
  CHECK(load_pretrained(here / "best")->vocabulary() == 5);
}

TEST_CASE("a Trainer names what is wrong with a task or with the choice of a metric") {
  const TempFolder here;
  const Points data(1);
  const auto run = [&](const Task& task, const TrainOptions& options) {
    train(here.path(), {}, task, options);
  };
  CHECK_THROWS_WITH(run(data, {.held_out = &data, .maximize = "acuracy"}),
                    contains("'acuracy'") && contains("accuracy, rms, square"));
  CHECK_THROWS_WITH(run(data, {.maximize = "accuracy"}), contains("give held_out"));
  CHECK_THROWS_WITH(run(data, {.held_out = &data, .maximize = "accuracy", .minimize = "rms"}),
                    contains("maximize or minimize"));
  CHECK_THROWS_WITH(
      run(Edited([](TaskStep& work, const Ranks&, std::size_t) { work.loss = {}; }), {}),
      contains("no loss"));
  CHECK_THROWS_WITH(run(TrainingWindows(Tokens::from_bytes("some text"), {.context = 2}), {}),
                    contains("needs a LanguageModel"));
}

}  // namespace task_tests
