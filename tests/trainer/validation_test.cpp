#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

namespace {

std::vector<int> validated_steps(const std::vector<Json>& log) {
  std::vector<int> steps;
  for (const Json& line : log) {
    if (line.contains("val_loss")) {
      steps.push_back(line["step"]);
    }
  }
  return steps;
}

}  // namespace

TEST_CASE("validation runs from step 0, changes no weight, and keeps the best model") {
  const Workspace here;
  // Much of it is of letters that training never sees, so its loss falls and then rises.
  here.write("other.txt", here.text.substr(0, 32) + std::string(49, 'Z'));
  const std::string overfitting_run =
      small_run + "--val other.txt --lr 0.02 --warmup 0 --steps 12 ";
  const Ended ended = here.run(overfitting_run + placed(3, 3) + "--eval-every 5 --out run --json");
  INFO(ended.err);
  const Json summary = Json::parse(ended.out);
  const std::vector<Json> log = here.log("run");
  REQUIRE(validated_steps(log) == std::vector{0, 5, 10, 12});
  CHECK(summary["val_loss"] == log.back()["val_loss"]);
  CHECK_THAT(ended.err, contains("before training") && contains("  val "));
  CHECK_THAT(here.read("run/report.html"), contains("<g class='other'><polyline"));

  const Json best =
      *std::min_element(log.begin(), log.end(), [](const Json& one, const Json& other) {
        return one.value("val_loss", 99.0) < other.value("val_loss", 99.0);
      });
  CHECK(best["step"] == 5);
  CHECK(summary["best_step"] == 5);
  CHECK(here.json("eval --model run/best --data other.txt --context 8")["loss"].get<double>() ==
        Approx(best["val_loss"].get<double>()).epsilon(1e-6));

  here.json(overfitting_run + "--val-fraction 0 --out unwatched");
  CHECK(here.same_weights("run", "unwatched"));
  CHECK_FALSE(here.has("unwatched/best"));

  here.json(overfitting_run + "--eval-every 5 --stop-after 7 --out stopped");
  CHECK(here.json("train --resume --out stopped" + placed(2, 1))["best_step"] == 5);
  CHECK(here.log("stopped") == log);
  CHECK(here.same_weights("stopped/best", "run/best"));
}

TEST_CASE("by default validation starts at step 0, and reads a part of much data") {
  const Workspace here;
  const std::string run = small_run + "--batch 1 --steps 100 --overwrite --out run ";
  const Json summary =
      here.json(run);  // The 199 held-out targets are 25 batches, of which 16 are read.
  const std::vector<Json> log = here.log("run");
  CHECK(log.size() == 101);
  CHECK(log.front()["val_loss"] > log.back()["val_loss"]);
  CHECK(validated_steps(log) == std::vector{0, 48, 96, 100});
  CHECK(summary["val_loss"] != log.back()["val_loss"]);
  here.json(run + "--eval-batches 0");
  CHECK(summary["val_loss"] == here.log("run").back()["val_loss"]);
}

TEST_CASE("a run that repeats its data many times is warned of") {
  const Workspace here;  // An epoch is 224 windows.
  const std::string run = small_run + "--batch 112 --micro-batch 112 --stop-after 1 --steps ";
  CHECK_THAT(here.run(run + "40").err,
             contains("reads its data 20 times") && contains("--epochs 3 "));
  CHECK_THAT(here.run(run + "6").err, !contains("reads its data"));
}

TEST_CASE("the number of checkpoints that are kept can be set, and a resume remembers it") {
  const Workspace here;
  here.json(small_run + "--save-every 1 --keep-checkpoints 1 --stop-after 3 --out run");
  CHECK(here.checkpoints("run").size() == 1);
  here.json("train --resume --stop-after 4 --out run");
  CHECK(here.checkpoints("run").size() == 1);
  here.json("train --resume --keep-checkpoints 3 --out run");
  CHECK(here.checkpoints("run").size() == 3);
}
