#include <cmath>
#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

TEST_CASE("training lowers the loss from that of a uniform guess, and sums up the run") {
  const Workspace here;
  const Json summary = here.json(small_run + placed(2, 2) + "--steps 80 --lr 1e-2 --out run");
  const std::vector<Json> log = here.steps("run");
  REQUIRE(log.size() == 80);
  CHECK(log.front()["step"] == 1);
  CHECK(log.front()["loss"].get<double>() == Approx(std::log(256)).margin(0.05));
  CHECK(summary["loss"] == log.back()["loss"]);
  CHECK(summary["loss"] < 2.5);
  CHECK(summary["val_loss"] < 3);
  CHECK(summary["steps"] == 80);
  CHECK(summary["resumed_from"] == 0);
  // Two embeddings, two blocks of 12w^2 + 13w, and the last norm.
  const int parameters = (256 + 64) * 16 + 2 * (12 * 16 * 16 + 13 * 16) + 2 * 16;
  CHECK(summary["parameters"] == parameters);
  CHECK(summary["tokens_per_s"].get<double>() * summary["step_ms"].get<double>() ==
        Approx(17 * 8 * 1000));
  const Json& rank = summary["ranks"][0];
  CHECK(rank["params"] == 4 * parameters);
  CHECK(rank["grads"] == 4 * parameters / 2);
  CHECK(rank["optimizer"] == 12 * parameters / 2);
  CHECK(rank["sent"] == (5 + 1) * 4 * parameters / 2);  // Five micro-batches, then the weights.
}

TEST_CASE("with no data it trains on the library's sources, and prints a sample") {
  const Ended ended = Workspace().run("train --layers 1 --width 8 --steps 2 --val-fraction 0");
  CHECK(ended.status == 0);
  CHECK_THAT(ended.out, contains("A sample:\n\n#pragma "));
  CHECK_THAT(ended.err, contains("step 2/2"));
  CHECK_THAT(ended.err, !contains("\r"));  // It is no terminal.
}

TEST_CASE("the rate rises, then follows the schedule") {
  const Workspace here;
  const auto check_rates = [&](const std::string& flags, const std::vector<double>& rates) {
    here.json(small_run + "--out run --overwrite --lr 0.04 --steps 5 " + flags);
    const std::vector<Json> log = here.steps("run");
    REQUIRE(log.size() == rates.size());
    for (std::size_t step = 0; step < rates.size(); ++step) {
      CHECK(log[step]["lr"].get<double>() == Approx(rates[step]));
    }
  };
  check_rates("--warmup 2 --min-lr 0", {0.02, 0.04, 0.04, 0.03, 0.01});
  check_rates("--warmup 2 --min-lr 0 --stop-after 4", {0.02, 0.04, 0.04, 0.03});
  check_rates("--schedule constant", {0.04, 0.04, 0.04, 0.04, 0.04});
  check_rates("--warmup 40", {0.001, 0.002, 0.003, 0.004, 0.005});
}

TEST_CASE("decay shrinks matrices alone, and frozen weights do not move") {
  const Workspace here;
  const std::string run = small_run + "--steps 1 --optimizer sgd --lr 0.5 ";
  here.json(run + "--lr 0 --out start");
  here.json(run + "--out plain");
  here.json(run + "--weight-decay 0.2 --out decayed");
  const Json frozen = here.json(run + placed(2, 3) + "--freeze h.0 'wp*' --out frozen");
  const std::string matrix = "transformer.h.0.mlp.c_fc.weight";
  const std::string norm = "transformer.h.1.ln_1.weight";
  CHECK(here.tensor("decayed", norm) == here.tensor("plain", norm));
  CHECK(here.tensor("decayed", matrix)[0] ==
        Approx(here.tensor("plain", matrix)[0] - 0.1 * here.tensor("start", matrix)[0]));
  CHECK(here.tensor("plain", matrix) != here.tensor("start", matrix));
  CHECK(here.tensor("frozen", matrix) == here.tensor("start", matrix));
  CHECK(here.tensor("frozen", norm) != here.tensor("start", norm));
  CHECK(frozen["parameters"].get<int>() - frozen["trainable_parameters"].get<int>() ==
        12 * 16 * 16 + 13 * 16 + 64 * 16);
}

TEST_CASE("validation covers every held-out token") {
  const Workspace here;
  const Json summary = here.json(small_run + placed(3, 3) + "--lr 0.02 --out run");
  // The last 200 bytes give 199 predictions: 24 whole windows, and 7 more.
  here.write("held.txt", here.text.substr(1800));
  here.write("rest.txt", here.text.substr(1800 + 192));
  const double whole = here.json("eval --model run --data held.txt --context 8")["loss"];
  const double rest = here.json("eval --model run --data rest.txt --context 7")["loss"];
  CHECK(summary["val_loss"].get<double>() == Approx((192 * whole + 7 * rest) / 199).epsilon(1e-6));
  CHECK(here.json(small_run + "--val-fraction 0")["val_loss"].is_null());

  here.write("kept.txt", here.text.substr(0, 1800));
  CHECK(here.json(small_run + "--lr 0.02 --data kept.txt --val held.txt")["loss"] !=
        summary["loss"]);  // A second --data adds to the first.
  here.write("text.txt", here.text.substr(0, 1800));
  CHECK(here.json(small_run + "--lr 0.02 --val held.txt")["val_loss"] == summary["val_loss"]);
}

TEST_CASE("fine-tuning starts from the folder's weights, and unshuffled from the first token") {
  const Workspace here;
  here.json(small_run + "--lr 0.02 --out base");
  here.write("first.txt", here.text.substr(0, 3 * 8 + 1));
  const double expected = here.json("eval --model base --data first.txt --context 8")["loss"];
  const Json tuned = here.json(
      "train --model base --data text.txt --context 8 --batch 3 --no-shuffle --dropout 0 --lr 0 "
      "--steps 1 --out tuned" +
      placed(2, 3));
  CHECK(tuned["loss"].get<double>() == Approx(expected).epsilon(1e-6));
  CHECK(here.same_weights("tuned", "base"));
}

TEST_CASE("the log says which steps an overflow skipped") {
  const Workspace here;
  const Json summary = here.json(small_run + placed(2, 2) +
                                 "--precision fp16 --half-grads --batch 1 --context 1 --out run");
  double scale = 65536;
  int skipped = 0;
  for (const Json& step : here.steps("run")) {
    CHECK(step["skipped"] == step["grad_norm"].is_null());
    skipped += step["skipped"] ? 1 : 0;
    scale /= step["skipped"] ? 2 : 1;
    CHECK(step["loss_scale"] == scale);
  }
  CHECK(skipped > 0);
  CHECK(summary["skipped_steps"] == skipped);
}

TEST_CASE("a loss that is not finite stops the run, names the step and saves no model") {
  const Workspace here;
  const std::string run = small_run + placed(3, 2) + "--optimizer sgd --lr 1e38 --clip 0 ";
  here.refuses(run + "--out run", 1, {"not finite at step 2"});
  CHECK_FALSE(here.has("run/model.safetensors"));
  here.refuses(run + "--steps 1", 1, {"not finite after step 1"});
}
