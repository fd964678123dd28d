#include "trainer/program.hpp"

TEST_CASE("the model and the log are the same at every world size and stage") {
  const Workspace here;
  const Json first = here.json(small_run + "--out first");
  for (const Json& step : here.log("first")) {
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
