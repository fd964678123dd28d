// fixtures/run_0.1 was written by the program of version 0.1, in a Workspace, with:
//
//   lockstep train --data /proc/self/cwd/text.txt --layers 1 --heads 1 --width 4 --context 8
//     --batch 4 --steps 6 --optimizer sgd --momentum 0.5 --world 2 --zero 2 --save-every 2
//     --stop-after 4 --out run
//
// fixtures/sources_0.1 has only the checkpoint of a run like it, which had no --data.
//
// The runs in fixtures/listed were written by the program of b92e70b, the last without a record:
//
//   base     the command above, with --steps 2 and no --stop-after. Only its model is kept.
//   full     the command above, with --eval-batches 2 --dropout 0.1 --no-shuffle
//   adapter  train --model /proc/self/cwd/base --data /proc/self/cwd/pairs.csv --lora 2
//              --steps 6 --stop-after 3 --lr 0.01
//   misread  the same on gaps.csv, whose cell NaN that program learned as an answer
//   dot      the same on /proc/self/cwd/notes/. with gaps.csv in it. Only its checkpoint is kept.

#include <cmath>
#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

namespace stored_run_test {

namespace fs = std::filesystem;

void copy_run(const Workspace& here, const std::string& name) {
  fs::copy(LOCKSTEP_TESTS_DIR "/trainer/fixtures/run_0.1", here / name,
           fs::copy_options::recursive);
}

TEST_CASE("a run of version 0.1 resumes to the losses that version gave") {
  const Workspace here;
  copy_run(here, "run");
  if (GENERATE(false, true)) {
    fs::remove(here / "run/.lock");  // As `cp run/*` would leave it.
  }
  const std::vector<Json> before = here.log("run");
  const Json summary = here.json("train --resume --out run" + placed(3, 3));
  CHECK(summary["resumed_from"] == 4);
  CHECK(summary["matmul"] == "fp32");
  CHECK(std::abs(summary["loss"].get<double>() - 5.3753994) < 1e-5);
  CHECK(std::abs(summary["val_loss"].get<double>() - 5.4044603) < 1e-5);
  const std::vector<Json> after = here.log("run");
  REQUIRE(after.size() == 6);
  CHECK(std::equal(before.begin(), before.end(), after.begin()));
  CHECK(here.checkpoints("run").size() == 2);
  CHECK_FALSE(here.has("run/set-aside-1"));
}

TEST_CASE("a run of version 0.1 is overwritten only when told, and what was added to it stays") {
  const Workspace here;
  copy_run(here, "run");
  here.write("run/checkpoints/keep-best/weights", "mine");
  here.write("run/vocab.json", "mine");
  here.refuses(small_run + "--out run", 1, {"already holds"});
  here.json(small_run + "--out run --overwrite");
  CHECK(here.checkpoints("run") == std::vector{here / "run/checkpoints/000001-step-6"});
  CHECK(here.read("run/checkpoints/keep-best/weights") == "mine");
  CHECK(fs::remove(here / "run/set-aside-1/vocab.json"));
  CHECK(fs::is_empty(here / "run/set-aside-1"));
}

TEST_CASE(
    "a run of version 0.1 is not taken for data, nor replaced when its checkpoints are gone") {
  const Workspace here;
  copy_run(here, "run");
  CHECK(here.run("tokenize --data .").out == "2,000 tokens\n");
  fs::remove_all(here / "run/checkpoints");
  here.refuses("train --resume --out run", 1, {"checkpoints are gone"});
}

TEST_CASE("a run of version 0.1 on that version's own sources goes on with today's, and says so") {
  const Workspace here;
  fs::copy(LOCKSTEP_TESTS_DIR "/trainer/fixtures/sources_0.1", here / "run",
           fs::copy_options::recursive);
  const Ended ended = here.run("train --resume --out run --stop-after 5 --json");
  CHECK_THAT(ended.err, contains("own sources have changed"));
  CHECK(Json::parse(ended.out)["resumed_from"] == 4);
}

void copy_listed_runs(const Workspace& here) {
  fs::copy(LOCKSTEP_TESTS_DIR "/trainer/fixtures/listed", here.path(), fs::copy_options::recursive);
}

TEST_CASE("runs from before the record resume to the losses that their version gave") {
  const Workspace here;
  copy_listed_runs(here);
  const auto [run, loss, val_loss] = GENERATE(
      table<std::string, double, double>({{"full", 5.38627290725708, 5.3875233012827195},
                                          {"adapter", 5.509943008422852, 5.525354862213135}}));
  const Ended ended = here.run("train --resume --json --out " + run + placed(2, 3));
  INFO(ended.err);
  REQUIRE(ended.status == 0);
  CHECK_THAT(ended.err,
             !contains("differently") && !contains("from here on") && !contains("set-aside"));
  const Json summary = Json::parse(ended.out);
  CHECK(summary["loss"] == loss);
  CHECK(summary["val_loss"] == val_loss);
  const std::vector<Json> log = here.log(run);
  REQUIRE(log.size() == 7);
  CHECK(
      (log[0]["step"] == 0 && log[0].contains("val_loss") && !log[1].contains("initial_val_loss")));
  CHECK(here.record(run)["state"] == "finished");
  CHECK_FALSE((here.has(run + "/.lockstep-run") || here.has(run + "/.lockstep-files")));
  here.json(small_run + "--overwrite --out " + run);
  CHECK_FALSE(here.has(run + "/set-aside-1"));
}

TEST_CASE("a run that read its data wrongly goes on with the right reading, and says so") {
  const Workspace here;
  copy_listed_runs(here);
  here.refuses("train --resume --out misread --data pairs.csv", 1, {"data is different"});
  const Ended ended = here.run("train --resume --out misread --json");
  CHECK_THAT(ended.err, contains("reads the run's data differently") &&
                            contains("It was 10 examples") &&
                            contains("is 9 examples"));  // Two are held out.
  CHECK(Json::parse(ended.out)["resumed_from"] == 3);

  here.write("text.txt", "1" + here.text.substr(1));  // Plain text is read as it always was.
  here.refuses("train --resume --out full", 1, {"data is different"});
}

TEST_CASE("an old run on --data . knows that folder under its own name too") {
  const Workspace here;
  copy_listed_runs(here);
  here.write("notes/gaps.csv", here.read("gaps.csv"));
  here.write("other/gaps.csv", here.read("gaps.csv"));
  here.refuses("train --resume --out dot --data other/.", 1, {"data is different"});
  const std::string data = GENERATE("", " --data notes", " --data notes/.");
  CHECK(here.json("train --resume --out dot" + data)["resumed_from"] == 3);
}

}  // namespace stored_run_test
