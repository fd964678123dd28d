#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

namespace {

const std::vector<std::string> island_recipes{"--islands 4 ", "--islands 4 --compress int8 ",
                                              "--islands 4 --sync-every 3 ",
                                              "--islands 4 --sync-every 3 --compress int8 "};

/// `run` must give the model and the log in "first", and send what was planned.
void check_island_run(const Workspace& here, const std::string& run,
                      const std::string& launcher = "exec") {
  INFO(run);
  const Json summary = here.json(run + "--out next --overwrite", launcher);
  CHECK(here.same_weights("next", "first"));
  CHECK(here.log("next") == here.log("first"));
  const Json planned = here.json("plan" + run.substr(5));
  for (std::size_t rank = 0; rank < summary["ranks"].size(); ++rank) {
    CHECK(planned["ranks"][rank]["sent"] == summary["ranks"][rank]["sent"]);
  }
}

}  // namespace

TEST_CASE("islands give one model on any ranks, and after a resume between outer steps") {
  const Workspace here;
  for (const std::string& recipe : island_recipes) {
    const std::string run = small_run + recipe;
    here.json(run + "--out first --overwrite");
    check_island_run(here, run + placed(2, 0));
    check_island_run(here, run + placed(4, 3));
    check_island_run(here, run + placed(8, 2));
    here.json(run + placed(8, 1) + "--stop-after 2 --out halted --overwrite");
    here.json("train --resume --out halted --stop-after 4 --pipeline 2" + placed(4, 3));
    here.json("train --resume --out halted" + placed(3, 0));
    CHECK(here.same_weights("halted", "first"));
  }
}

TEST_CASE("processes run islands as threads do", "[.][mpi-bits]") {
  const Workspace here;
  for (const std::string& recipe : island_recipes) {
    here.json(small_run + recipe + "--out first --overwrite");
    for (const unsigned world : {2, 4}) {
      check_island_run(here, small_run + recipe + "--backend mpi" + placed(world, 2),
                       "exec " LOCKSTEP_MPIRUN " " + to_string(world));
    }
  }
}

TEST_CASE("the flag --no-sync makes one island for each rank") {
  const Workspace here;
  here.json(small_run + "--islands 3 --out first");
  check_island_run(here, small_run + "--no-sync" + placed(3, 2));
}

TEST_CASE("a run ends with an outer step, and by default every island has a micro-batch") {
  const Workspace here;
  const Json summary = here.json("train" + small_model +
                                 "--batch 6 --steps 5 --islands 6 --sync-every 25 --out run");
  CHECK(summary["val_loss"] < here.log("run").front()["val_loss"]);
  CHECK(here.record("run")["config"]["micro_batch"] == 1);
}

TEST_CASE("a run that stops between outer steps saves its islands' mean, and validates at none") {
  const Workspace here;
  const std::string run =
      small_run + "--islands 2 --sync-every 4 --schedule constant --eval-every 3 ";
  here.json(run + "--steps 3 --out short");
  here.json(run + "--stop-after 3 --out stopped");
  CHECK(here.same_weights("stopped", "short"));
  here.json("train --resume --out stopped");
  for (const Json& step : here.steps("stopped")) {
    CHECK(step.contains("val_loss") == (step["step"] == 4 || step["step"] == 6));
  }
}

TEST_CASE("a run that is cut short on a resume still ends with an outer step") {
  const Workspace here;
  const std::string run = small_run + "--islands 2 --sync-every 25 --schedule constant ";
  here.json(run + "--steps 3 --out short");
  here.json(run + "--stop-after 3 --out cut");
  here.json("train --resume --out cut --steps 3");
  CHECK(here.same_weights("cut", "short"));
}

TEST_CASE("a shard size keeps ZeRO among ranks that could each run an island") {
  const Workspace here;
  const std::string plan = "plan" + small_run.substr(5) + placed(2, 3);
  CHECK(here.json(plan + "--islands 2 --shard-size 2")["ranks"][0]["params"] ==
        here.json(plan)["ranks"][0]["params"]);
  CHECK_THAT(here.run(plan + "--islands 2").err, contains("--zero has no effect"));
  CHECK_THAT(here.run(plan + "--islands 2 --world 3").err, contains("cannot be divided evenly"));
}

TEST_CASE("islands that cannot be are refused, as is a resume that would lose their state") {
  const Workspace here;
  here.refuses(small_run + "--sync-every 5", 2, {"--sync-every needs --islands"});
  here.refuses(small_run + "--compress int8", 2, {"--compress needs --islands"});
  here.refuses(small_run + "--islands 2 --no-sync", 2, {"Leave out --no-sync"});
  here.refuses(small_run + "--islands 10 --sync-every 2", 2, {"only 9 micro-batches"});
  here.refuses(small_run + "--islands 2 --sync-every 2 --precision bf16", 2, {"fp32 or fp64"});
  here.json(small_run + "--islands 2 --sync-every 4 --stop-after 2 --out run");
  here.refuses("train --resume --out run --islands 3", 1, {"--islands was 2"});
  here.refuses("train --resume --out run --sync-every 1", 1, {"--sync-every was 4"});
  here.refuses("train --resume --out run --compress int8", 1, {"--compress was unset"});
}

TEST_CASE("plan recommends DiLoCo only on a slow link, and says when ranks would idle") {
  const Workspace here;
  const std::string plan = "plan --model tiny --backend mpi --world 2 --memory 8GB ";
  CHECK(here.json(plan + "--bandwidth 1MB")["recommended_recipe"] ==
        "--islands 2 --micro-batch 6 --sync-every 25 --compress int8");
  CHECK(here.json(plan + "--bandwidth 8Mbit/s --steps 100")["recommended_recipe"] ==
        "--islands 2 --micro-batch 6 --sync-every 5 --compress int8");
  CHECK(here.json(plan + "--bandwidth 8Mbps")["send_seconds"] ==
        here.json(plan + "--bandwidth 1MB")["send_seconds"]);
  here.refuses(plan + "--bandwidth 100Mb", 2, {"12MB or 100Mbit"});
  here.refuses(plan + "--bandwidth 500kb/s", 2, {"12MB or 100Mbit"});
  CHECK(here.json(plan + "--bandwidth 100GB")["recommended_recipe"].is_null());
  CHECK(here.json(plan)["idle_ranks"] == 0);
  CHECK(here.json(plan + "--micro-batch 12")["idle_ranks"] == 1);
}
