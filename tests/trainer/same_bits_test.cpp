#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

TEST_CASE("the model and the log are the same at every world size and stage") {
  const Workspace here;
  const Json first = here.json(small_run + "--out first");
  for (const Json& step : here.steps("first")) {
    REQUIRE(step["grad_norm"] > 0.5);  // So every step is clipped.
  }
  for (const unsigned world : {1, 2, 3, 4, 7}) {
    for (const unsigned stage : {0, 1, 2, 3}) {
      INFO(placed(world, stage));
      const Json summary = here.json(small_run + placed(world, stage) + "--out next --overwrite");
      CHECK(summary["ranks"].size() == world);
      CHECK(here.same_weights("next", "first"));
      CHECK(here.log("next") == here.log("first"));
      CHECK(summary["val_loss"] == first["val_loss"]);
      CHECK(summary["sample"] == first["sample"]);
    }
  }
}

TEST_CASE("every layout gives the model of one rank, sends what was planned, and resumes") {
  const Workspace here;
  const std::string even =
      "train" + small_model + "--batch 18 --micro-batch 2 --dropout 0.1 --clip 0.5 --steps 6 ";
  const std::string run = even + "--slices 2 ";
  const Json first = here.json(run + "--out first");
  for (const std::string& flags :
       {placed(2, 0) + "--pipeline 2", placed(2, 1) + "--tensor 2",
        placed(8, 3) + "--pipeline 2 --tensor 2", placed(4, 2) + "--shard-size 2"}) {
    INFO(flags);
    const Json summary = here.json(run + flags + " --out next --overwrite");
    CHECK(here.same_weights("next", "first"));
    CHECK(here.log("next") == here.log("first"));
    CHECK(summary["val_loss"] == first["val_loss"]);
    CHECK(summary["sample"] == first["sample"]);
    const Json planned = here.json("plan" + run.substr(5) + flags);
    CHECK(planned["ranks"][1]["sent"] == summary["ranks"][1]["sent"]);
  }
  here.json(even + "--world 2 --tensor 2 --stop-after 3 --out half");
  here.refuses("train --resume --out half --slices 1", 1, {"--slices was 2"});
  std::filesystem::remove(here / "half/model.safetensors");  // As if it had been killed.
  std::filesystem::remove_all(here / "half/best");
  CHECK(here.json("sample --model half --tokens 3")["ids"].size() == 3);
  here.json("train --resume --out half --world 3 --pipeline 3");
  CHECK(here.same_weights("half", "first"));
  CHECK_THAT(here.read("half/report.html"), contains("idle for 18.2%"));
  here.json(even + "--stop-after 3 --out whole");
  const Json split = here.json("train --resume --out whole --world 2 --tensor 2");
  const Json whole = here.json(even + "--out never_split");
  CHECK(split["val_loss"].get<double>() == Approx(whole["val_loss"].get<double>()).epsilon(1e-4));
}

TEST_CASE("a layout that cannot be is refused, and plan recommends one for a slow link") {
  const Workspace here;
  here.refuses(small_run + "--world 3 --pipeline 2", 2, {"--pipeline 2", "--world is 3"});
  here.refuses(small_run + "--world 5 --pipeline 5", 2, {"at most 4 stages"});
  here.refuses(small_run + "--world 2 --tensor 2 --slices 3", 2, {"must divide --slices"});
  here.refuses(small_run + "--world 4 --tensor 4", 2, {"--tensor 4", "the heads"});
  here.refuses(small_run + "--world 4 --shard-size 3", 2, {"--shard-size 3"});
  const std::string plan =
      "plan --data text.txt --context 8 --batch 8 --micro-batch 1 --world 2 --compute-seconds 1 "
      "--bandwidth ";
  CHECK(here.json(plan + "1000000")["recommended"] == "--pipeline 2 --zero 0");
  CHECK(here.json(plan + "1000000000000")["recommended"] == "--pipeline 1 --zero 0");
}

TEST_CASE("plan recommends the smallest shard size that fits") {
  const Workspace here;
  const std::string plan =
      "plan --data text.txt --layers 7 --context 8 --batch 16 --micro-batch 1 --backend mpi "
      "--world 16 ";
  const std::string budget = here.json(plan + "--zero 3 --shard-size 8")["peak_bytes"].dump();
  CHECK(here.json(plan + "--bandwidth 1GB --memory " + budget)["layouts"][0]["flags"] ==
        "--pipeline 1 --shard-size 8 --zero 3");
}

TEST_CASE("no default depends on the world size") {
  const Workspace here;
  here.json("train" + small_model + "--steps 3 --out one");
  here.json("train" + small_model + "--steps 3 --out five" + placed(5, 2));
  CHECK(here.same_weights("one", "five"));
}

TEST_CASE("recomputation, offload, buckets and overlap leave the model the same") {
  const Workspace here;
  here.json(small_run + "--out first");
  for (const std::string& flags :
       {placed(1, 0) + "--recompute", placed(3, 3) + "--recompute", placed(2, 0) + "--offload disk",
        placed(2, 1) + "--offload disk", placed(4, 2) + "--offload disk --bucket 1",
        placed(3, 3) + "--offload disk --recompute",
        placed(2, 3) + "--offload disk --no-overlap"}) {
    INFO(flags);
    here.json(small_run + flags + " --out next --overwrite");
    CHECK(here.same_weights("next", "first"));
  }
  CHECK(std::filesystem::is_empty(here / "disk"));
}

TEST_CASE("each flag of the recipe changes the model, alike at any world size and stage") {
  const Workspace here;
  std::vector<std::string> models;
  unsigned turn = 0;
  for (const char* recipe :
       {"", "--precision fp64", "--precision bf16", "--precision fp16",
        "--precision bf16 --half-grads", "--precision fp16 --half-grads", "--optimizer sgd",
        "--optimizer sgd --momentum 0.9", "--optimizer adamw8", "--optimizer adafactor"}) {
    INFO(recipe);
    const std::string run = small_run + recipe + " --overwrite";
    here.json(run + " --out first");
    for (const std::string& flags : {placed(2, 1), placed(3, 2), placed(7, 3),
                                     placed(4, turn++ % 4) + "--recompute --offload disk"}) {
      INFO(flags);
      here.json(run + flags + " --out next");
      CHECK(here.same_weights("next", "first"));
    }
    CHECK(std::count(models.begin(), models.end(), here.weights("first")) == 0);
    models.push_back(here.weights("first"));
  }
  for (const char* recipe : {"--seed 1", "--no-shuffle", "--dropout 0", "--clip 0", "--beta1 0.5",
                             "--beta2 0.5", "--weight-decay 0.5"}) {
    INFO(recipe);
    here.json(small_run + recipe + " --overwrite --out next");
    CHECK(std::count(models.begin(), models.end(), here.weights("next")) == 0);
  }
}
