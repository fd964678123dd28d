// Hidden from the suite's own list: CMakeLists.txt adds these where there is MPI.

#include <nlohmann/json.hpp>

#include "trainer/program.hpp"
#include "trainer/trace_checks.hpp"

namespace {

std::string under_mpi(unsigned world) {
  return "exec " LOCKSTEP_MPIRUN " " + to_string(world);
}

/// Each process writes its id to the file `ids`, so that a test can signal one.
std::string under_mpi_with_ids(unsigned world) {
  return under_mpi(world) + R"( sh -c 'echo $$ >>ids; exec "$0" "$@"')";
}

pid_t last_process(const Workspace& here) {
  std::istringstream ids(here.read("ids"));
  pid_t last = 0;
  for (pid_t id = 0; ids >> id;) {
    last = id;
  }
  REQUIRE(last > 1);
  return last;
}

}  // namespace

TEST_CASE("processes give the model, the log and the traffic of threads", "[.][mpi-bits]") {
  const Workspace here;
  for (const unsigned world : {1, 2, 3, 4}) {
    for (const unsigned stage : {0, 1, 2, 3}) {
      INFO(placed(world, stage));
      const std::string run = small_run + placed(world, stage) + "--overwrite ";
      const Json threads = here.json(run + "--out threads");
      const Json processes = here.json(run + "--backend mpi --out processes", under_mpi(world));
      CHECK(here.same_weights("processes", "threads"));
      CHECK(here.log("processes") == here.log("threads"));
      CHECK(processes["val_loss"] == threads["val_loss"]);
      REQUIRE(processes["ranks"].size() == world);
      for (unsigned rank = 0; rank < world; ++rank) {
        CHECK(processes["ranks"][rank]["sent"] == threads["ranks"][rank]["sent"]);
      }
    }
  }
}

TEST_CASE("a checkpoint moves to offloading processes and back", "[.][mpi-bits]") {
  const Workspace here;
  here.json(small_run + "--out whole");
  here.json(small_run + placed(4, 1) + "--stop-after 2 --out run");
  const Json middle = here.json(
      "train --resume --out run --stop-after 4 --zero 3 --offload disk --trace trace.json",
      under_mpi(3));
  CHECK(middle["resumed_from"] == 2);
  CHECK(check_trace(here.read("trace.json"), 3, 2).size() == 4);
  CHECK(here.json("train --resume --out run" + placed(2, 2))["resumed_from"] == 4);
  CHECK(here.same_weights("run", "whole"));
  const std::string eval = "eval --model run --data text.txt --zero 3";
  CHECK(here.json(eval, under_mpi(2)) == here.json(eval));
}

TEST_CASE("one process that is killed or told to stop ends the job, which resumes",
          "[.][mpi-endings]") {
  const int signal = GENERATE(SIGKILL, SIGTERM);
  const Workspace here;
  const std::string run = small_run + "--schedule constant ";
  Child job =
      here.start(run + "--zero 3 --steps 1e9 --save-every 2 --out run", under_mpi_with_ids(3));
  job.await([&] { return here.steps_logged("run") >= 3; });
  REQUIRE(job.running());
  ::kill(last_process(here), signal);
  CHECK((job.wait().status == 0) == (signal == SIGTERM));

  const std::string steps = " --steps " + to_string(here.steps_logged("run") + 3);
  CHECK(here.json("train --resume --out run --zero 2" + steps, under_mpi(2))["resumed_from"] >= 2);
  here.json(run + "--out whole" + steps);
  CHECK(here.same_weights("run", "whole"));
  CHECK(here.log("run") == here.log("whole"));
}

TEST_CASE("a job's mistake is told once", "[.][mpi-endings]") {
  const Workspace here;
  here.write("run/log.jsonl", "");
  here.refuses("train --zero 4", 2, {"--zero is 4"}, under_mpi(3));
  here.refuses("train --data missing.txt", 1, {"missing.txt"}, under_mpi(3));
  here.refuses(small_run + "--out run", 1, {"run already holds"}, under_mpi(3));
  here.refuses(small_run + "--optimizer sgd --lr 1e38 --clip 0", 1, {"not finite at step 2"},
               under_mpi(3));
}

TEST_CASE("a launcher that MPI does not know starts one run or none", "[.][mpi-endings]") {
  const Workspace here;
  // Each is what one process of four finds, when its MPI library cannot reach the others.
  for (const std::string variables :
       {"OMPI_COMM_WORLD_SIZE=4", "PMI_SIZE=4", "SLURM_STEP_NUM_TASKS=4", "PMIX_RANK=3"}) {
    here.refuses(small_run + "--out run", 1, {"4 processes", "a world of 1"}, variables + " exec");
    CHECK_FALSE(here.has("run"));
  }
  const std::string several = "SLURM_STEP_NUM_TASKS=4 exec";
  CHECK(here.json(small_run + "--backend threads --world 3", several)["world"] == 3);
  CHECK(here.json(small_run + "--world 3", "SLURM_STEP_NUM_TASKS=1 exec")["world"] == 3);
  const std::string rank_only = R"( sh -c 'unset OMPI_COMM_WORLD_SIZE; exec "$0" "$@"')";
  CHECK(here.json(small_run, under_mpi(2) + rank_only)["world"] == 2);
}
