// Whatever happens to a run, its last good model is still there, and is the one that opens.

#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>

#include "trainer/program.hpp"

namespace recovery_test {

namespace fs = std::filesystem;

const std::string quick =
    "train --data text.txt --layers 1 --heads 1 --width 4 --context 8 --batch 2 "
    "--schedule constant --lr 0.01 ";
const std::string diverges = "--optimizer sgd --clip 0 --lr 3e38 ";

double loss_of(const Workspace& here, const std::string& model) {
  return here.json("eval --data text.txt --context 8 --model " + model)["loss"];
}

std::size_t best_step(const Workspace& here, const std::string& out) {
  return Json::parse(here.read(out + "/best/validation.json"))["step"];
}

/// Kills a run that has logged `steps`, and has saved no checkpoint unless `flags` ask for some.
void kill_after(const Workspace& here, const std::string& flags, std::size_t steps) {
  Child child = here.start(flags + " --out run");
  child.await([&] { return here.steps_logged("run") >= steps; });
  child.signal(SIGKILL);
  REQUIRE(child.wait().status == 128 + SIGKILL);
}

TEST_CASE("a run that is killed before its first checkpoint starts again, and keeps its best") {
  const Workspace here;
  kill_after(here, quick + "--steps 1e9 --eval-every 5 --seed 3", 21);
  const std::string best = here.weights("run/best");
  const std::size_t step = best_step(here, "run");
  REQUIRE(step > 5);
  here.refuses("train --resume --out run --batch 3", 1,
               {"--batch was 2", "best/ has", "--overwrite"});
  here.write("text.txt", here.text + "more");
  here.refuses("train --resume --out run", 1, {"data is different", "best/ has"});
  here.write("text.txt", here.text);
  const Ended ended = here.run("train --resume --out run --stop-after 5");
  CHECK_THAT(ended.err, contains("the run starts again"));
  CHECK((here.weights("run/best") == best));
  CHECK(here.record("run")["best"]["step"] == step);
  here.json(quick + "--steps 5 --seed 3 --out whole");
  CHECK(here.same_weights("run", "whole"));
}

TEST_CASE("a run that diverged says so, and starts again with the flags that are changed") {
  const Workspace here;
  here.refuses(quick + diverges + "--epochs 0.1 --out run", 1, {"not finite"});
  CHECK(here.record("run")["state"] == "failed");
  here.refuses("export --model run --out untrained", 1,
               {"failed after step", "no trained weights"});
  const std::string change = GENERATE("--lr 0.1", "--lr 0.1 --batch 3");
  here.json("train --resume --out run " + change);
  here.json(quick + diverges + "--epochs 0.1 --out whole " + change);
  CHECK(here.same_weights("run", "whole"));
  CHECK(here.log("run") == here.log("whole"));
}

TEST_CASE("a run that stops between validations does not recommend an earlier, worse model") {
  const Workspace here;
  CHECK_THAT(here.run(quick + "--steps 100 --stop-after 9").out,
             contains("validation loss") && !contains("lowest"));
  CHECK_THAT(here.run(quick + "--steps 9 --lr 3").out, contains("lowest"));
}

TEST_CASE("a resume with no run and no flags starts nothing") {
  const Workspace here;
  here.refuses("train --resume --out run", 1, {"no run in run to resume"});
  CHECK_FALSE(here.has("run"));
}

/// Makes held-out data on which a validation takes far longer than a step.
std::string slow_validation(const Workspace& here) {
  std::string text;
  for (int copy = 0; copy < 10; ++copy) {
    text += here.text;
  }
  here.write("held.txt", text);
  return quick + "--val held.txt --eval-every 1 --steps 2 ";
}

TEST_CASE("a run that is stopped in a validation resumes to the log of a whole one") {
  const Workspace here;
  const std::string run = slow_validation(here);
  here.json(run + "--out whole");
  for (const std::string cue : {"log.jsonl", "best/validation.json"}) {
    INFO(cue);
    fs::remove_all(here / "run");
    Child child = here.start(run + "--out run");
    child.await([&] { return here.has("run/" + cue); });
    child.signal(SIGINT);
    CHECK(child.wait().status == 0);
    here.json("train --resume --out run");
    CHECK(here.same_weights("run", "whole"));
    CHECK(here.log("run") == here.log("whole"));
  }
}

TEST_CASE("a resume that validates on other batches scores the old best again") {
  const Workspace here;
  // The large learning rate of the second part makes every later model worse.
  const std::string worse = "train --resume --out run --eval-batches 1 --lr 3 --steps 34";
  const bool has_checkpoint = GENERATE(true, false);
  here.json(quick + "--steps 30 --eval-every 2 --out run");
  if (!has_checkpoint) {
    fs::remove_all(here / "run/checkpoints");
    fs::remove(here / "run/model.safetensors");
  }
  const std::string best = here.weights("run/best");
  const Json before = Json::parse(here.read("run/best/validation.json"));
  const Json summary = here.json(worse + placed(2, 3));
  CHECK((here.weights("run/best") == best));
  CHECK(summary["best_step"] == before["step"]);
  CHECK(summary["best_val_loss"] != before["val_loss"]);

  // Scoring it left no trace in the weights that went on.
  here.json(quick + (has_checkpoint ? "--steps 30" : "--lr 3 --steps 34") + " --out other");
  here.json("train --resume --out other --lr 3 --steps 34");
  CHECK(here.same_weights("run", "other"));
}

TEST_CASE("an earlier model stays until the run that replaces it has saved one") {
  const Workspace here;
  here.json(quick + "--steps 4 --out run");
  const std::string weights = here.weights("run");
  const std::vector<Json> log = here.log("run");
  const Ended failed = here.run(quick + diverges + "--steps 4 --width 8 --out run --overwrite");
  CHECK(failed.status == 1);
  CHECK_THAT(failed.err, contains("The run failed") && contains("still there"));
  CHECK(here.log("run") == log);
  here.json("export --model run --out exported");
  CHECK((here.weights("exported") == weights));

  here.json("train --resume --out run --lr 0.1 --save-every 1" + placed(2, 1));
  here.json(quick + diverges + "--steps 4 --width 8 --lr 0.1 --out whole");
  CHECK(here.same_weights("run", "whole"));
  CHECK(here.same_weights("run/best", "whole/best"));
  CHECK(here.log("run") == here.log("whole"));
  CHECK_FALSE(here.has("run/.lockstep-next"));
}

TEST_CASE("a resume that is refused leaves the model that a failed run was to replace") {
  const Workspace here;
  here.json(quick + "--steps 4 --out base");
  const std::string tune =
      "train --model base --data text.txt --context 8 --steps 4 --val-fraction 0 --out run ";
  here.json(tune);
  const std::string weights = here.weights("run");
  here.refuses(tune + diverges + "--save-every 1 --overwrite", 1, {"not finite at step 2"});
  here.refuses("train --resume --out run --batch 3", 1, {"--batch was 4"});
  here.refuses("train --resume --out run", 1, {"not finite at step 2"});
  CHECK((here.weights("run") == weights));
}

TEST_CASE("a disk with room for the model but not for a checkpoint gets the model") {
  const Workspace here;
  here.json(quick + "--width 16 --steps 4 --out whole");
  const std::size_t blocks = here.weights("whole").size() / 512 * 2;
  here.refuses(quick + "--width 16 --steps 4 --out run", 1,
               {"cannot write", "model of step 4 is saved in run"},
               words("ulimit -f", blocks, "; exec"));
  CHECK(here.same_weights("run", "whole"));
  CHECK(loss_of(here, "run") == loss_of(here, "whole"));
}

TEST_CASE("a run that cannot fit on its disk is refused at the start") {
  const Workspace here;
  here.refuses(quick + "--steps 1e12 --save-every 1 --keep-checkpoints 1e12 --out run", 1,
               {"the run in run needs", "free"});
  CHECK_FALSE(here.has("run"));
}

TEST_CASE("with no --out a run is saved in a new folder, which it names") {
  const Workspace here;
  CHECK(here.json(quick + "--steps 2 --no-save")["out"].is_null());
  here.refuses(quick + "--no-save --out run", 2, {"--no-save"});
  CHECK_FALSE(here.has("runs"));
  CHECK_THAT(here.run(quick + "--steps 2").err,
             contains("saved in runs/tiny-1") && contains("are in runs/tiny-1"));
  CHECK(here.json(quick + "--steps 2")["out"] == "runs/tiny-2");
  CHECK(here.same_weights("runs/tiny-1", "runs/tiny-2"));
}

TEST_CASE("the latest weights are chosen by their step, whatever the files' times") {
  const Workspace here;
  here.json(quick + "--steps 1e9 --stop-after 2 --save-every 1 --val-fraction 0 --out run");
  kill_after(here, "train --resume", 6);
  const std::string name = here.checkpoints("run").back().filename();
  here.json(words(quick, "--val-fraction 0 --out whole --steps", name.substr(name.rfind('-') + 1)));
  fs::last_write_time(here / "run/model.safetensors",
                      fs::file_time_type::clock::now() + std::chrono::hours(1));
  CHECK(loss_of(here, "run") == loss_of(here, "whole"));
}

TEST_CASE("a run's folder holds no absolute path and no record, and moves with its inputs") {
  const Workspace here;
  std::string table = "question,answer,other\n";
  for (int number = 0; number < 20; ++number) {
    table += words("secret", number, ",", number * number, ",", number, "\n");
  }
  here.write("a/pairs.csv", table);
  here.json(quick + "--steps 2 --out a/base");
  const std::string tune =
      words("train --lora 2 --steps 4 --prompt-column question --answer-column other --model",
            here / "a/base", "--data", here / "a/pairs.csv", "--out");
  here.json(words(tune, here / "a/run", "--stop-after 2"));
  here.json(tune + "whole");
  for (const char* out : {"a/run", "whole"}) {
    for (const auto& entry : fs::recursive_directory_iterator(here / out)) {
      INFO(entry.path());
      const std::string bytes = entry.is_regular_file() ? file_bytes(entry) : "";
      CHECK(bytes.find(here.path().filename()) == std::string::npos);
      CHECK(bytes.find("secret") == std::string::npos);
    }
  }
  CHECK_THAT(here.read("whole/report.html"),
             contains("LoRA of rank 2") && contains("<td>2 conversations"));

  here.refuses("train --resume --out a/run --answer-column answer", 1,
               {"--answer-column was other"});
  fs::create_directory(here / "deeper");
  fs::rename(here / "a", here / "deeper/b");
  here.json("train --resume --out deeper/b/run");
  CHECK((here.read("deeper/b/run/adapter_model.safetensors") ==
         here.read("whole/adapter_model.safetensors")));

  const std::string eval = "eval --data deeper/b/pairs.csv --model deeper/b/run";
  const std::string columns = " --prompt-column question --answer-column ";
  CHECK(here.json(eval) == here.json(eval + columns + "other"));
  CHECK(here.json(eval + "/best") == here.json(eval + "/best" + columns + "other"));
  CHECK(here.json(eval) != here.json(eval + columns + "answer"));
  here.json("eval --data text.txt --model deeper/b/run");
}

TEST_CASE("a private run stays private when it is resumed") {
  const Workspace here;
  here.json(quick + "--steps 6 --stop-after 2 --eval-every 2 --out run");
  Child(here.path(), "find run -type f -exec chmod 600 {} +").wait();
  here.json("train --resume --out run");
  for (const auto& entry : fs::recursive_directory_iterator(here / "run")) {
    INFO(entry.path());
    CHECK((!entry.is_regular_file() ||
           entry.status().permissions() == (fs::perms::owner_read | fs::perms::owner_write)));
  }
}

TEST_CASE("the user's text is not rewritten, and a file's name adds no line") {
  const Workspace here;
  here.write("a\nb.csv", "question,answer\nwhat is /proc/self/fd/3/,a folder\n");
  const Ended ended =
      here.run("train --model tiny --width 4 --steps 1 --val-fraction 0 --data a?b.csv");
  CHECK(ended.status == 0);
  CHECK_THAT(ended.err, contains("what is /proc/self/fd/3/[[a folder") && contains("a\\nb.csv") &&
                            !contains("\nb.csv"));
  here.write("c.csv", "text,label\nwhat is it,CommOptions::timeout\n");
  here.refuses("train --model tiny --data c.csv", 1, {"CommOptions::timeout"});
}

/// Does things at random to one run's folder. Each seed is a different run, and a model is known by
/// the bytes of its export.
class Mishaps : public Workspace {
 public:
  explicit Mishaps(unsigned seed) : random_(seed) {}

  void act() {
    const unsigned choice = below(8);
    if (choice == 0 && has(out_)) {
      relocate(below(2) == 0);
    } else if (choice <= 1) {
      launch(words(quick, diverges, "--steps 4 --seed 9 --overwrite"));
    } else if (choice <= 4 || !has(out_)) {
      launch(words(quick, recipe, "--seed", below(seeds), "--overwrite --save-every",
                   1 + below(steps)));
    } else {
      launch("train --resume");
    }
  }

  /// The folder opens as one of the models that a run goes through. It never falls back, within a
  /// run, to an earlier step than it once had, or to none.
  void check(const std::map<std::string, std::pair<unsigned, unsigned>>& models) {
    const Ended ended = run("export --overwrite --out exported --model " + out_);
    INFO(history_ << ended.err);
    if (!good_ && ended.status != 0) {
      return;
    }
    REQUIRE(ended.status == 0);
    const auto found = models.find(weights("exported"));
    REQUIRE(found != models.end());
    const auto [seed, step] = found->second;
    CHECK((!good_ || may_start_anew_ || (seed == good_->first && step >= good_->second)));
    good_ = found->second;
    may_start_anew_ = has(out_ + "/.lockstep-next");
    CHECK_FALSE(has(out_ + "/set-aside-1"));
    ++opened;
  }

  static constexpr unsigned seeds = 2;
  static constexpr unsigned steps = 6;
  static inline const std::string recipe = words("--eval-every 2 --eval-batches 1 --steps", steps);
  int opened = 0;
  int kills = 0;

 private:
  unsigned below(unsigned limit) { return static_cast<unsigned>(random_() % limit); }

  void relocate(bool copy) {
    const std::string to = "place" + to_string(random_()) + (below(2) == 0 ? "" : "/deeper");
    history_ += words(copy ? "cp" : "mv", out_, to, "\n");
    fs::create_directories((*this / to).parent_path());
    REQUIRE(Child(path(), words(copy ? "cp -r" : "mv", out_, to)).wait().status == 0);
    out_ = to;
  }

  /// A kill comes at one of the changes that the run makes to its folder.
  void launch(const std::string& call) {
    may_start_anew_ = may_start_anew_ || call.find("--overwrite") != std::string::npos;
    const unsigned fate = below(4);
    const std::string whole =
        words(call, "--out", out_, placed(1 + below(2), 3), fate == 0 ? "--stop-after 3" : "");
    history_ += whole + '\n';
    Child child = start(whole);
    for (unsigned changes = fate < 2 ? 0 : 1 + below(40); changes > 0; --changes) {
      const std::string before = listing();
      child.await([&] { return listing() != before; });
    }
    if (fate >= 2) {
      child.signal(SIGKILL);
    }
    const Ended ended = child.wait();
    history_ += ended.err;
    kills += ended.status == 128 + SIGKILL ? 1 : 0;
    INFO(history_);
    CHECK((ended.status == 0 || ended.status == 128 + SIGKILL ||
           ended.err.find("not finite") != std::string::npos ||
           (!good_ && ended.err.find("no run in") != std::string::npos)));
  }

  std::string listing() const {
    std::string names;
    std::error_code changing;
    for (fs::recursive_directory_iterator entry(*this / out_, changing), end;
         !changing && entry != end; entry.increment(changing)) {
      names += entry->path();
    }
    return names;
  }

  std::mt19937 random_;
  std::string out_ = "run";
  std::string history_;
  std::optional<std::pair<unsigned, unsigned>> good_;
  bool may_start_anew_ = false;
};

TEST_CASE("random trains, kills, resumes, overwrites, copies and moves keep the last good model") {
  std::map<std::string, std::pair<unsigned, unsigned>> models;
  const Workspace undisturbed;
  for (unsigned seed = 0; seed < Mishaps::seeds; ++seed) {
    for (unsigned step = 1; step <= Mishaps::steps; ++step) {
      undisturbed.json(words(quick, Mishaps::recipe, "--resume --seed", seed, "--out", seed,
                             "--stop-after", step));
      models[undisturbed.weights(to_string(seed))] = {seed, step};
    }
  }
  int opened = 0;
  int kills = 0;
  for (unsigned seed = 0; seed < trials(8U); ++seed) {
    Mishaps here(seed);
    for (int turn = 0; turn < 14; ++turn) {
      here.act();
      here.check(models);
    }
    opened += here.opened;
    kills += here.kills;
  }
  CHECK(opened >= trials(60));
  CHECK(kills >= trials(10));
}

}  // namespace recovery_test
