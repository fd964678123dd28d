#include <nlohmann/json.hpp>
#include <random>

#include "trainer/program.hpp"

TEST_CASE("fifty runs killed at random end as if undisturbed") {
  const Workspace here;
  constexpr unsigned steps = 12;
  const std::string run = small_run + "--steps " + to_string(steps);
  const Json whole = here.json(run + " --out whole");
  std::mt19937 random(4);
  const auto below = [&](unsigned limit) { return static_cast<unsigned>(random() % limit); };
  const auto somewhere = [&] {
    const unsigned world = 1 + below(5);
    return placed(world, below(4));
  };
  int resumed_midway = 0;
  for (int killed = 0, trial = 0; killed < trials(50); ++trial) {
    REQUIRE(trial < 200);
    const std::string out = "run" + to_string(trial);
    const std::string resume = words("--resume --out", out, "--save-every", 1 + below(3));
    bool was_killed = false;
    for (unsigned attempts = 1 + below(2); attempts > 0; --attempts) {
      Child child = here.start(words(run, somewhere(), resume));
      const unsigned step = below(steps + 1);
      child.await([&] { return here.steps_logged(out) >= step; });
      std::this_thread::sleep_for(std::chrono::microseconds(below(10'000)));
      child.signal(SIGKILL);
      const Ended ended = child.wait();
      INFO(ended.err);
      REQUIRE((ended.status == 0 || ended.status == 128 + SIGKILL));
      was_killed = was_killed || ended.status != 0;
    }
    killed += was_killed ? 1 : 0;
    const Json summary = here.json(words(run, somewhere(), resume));
    resumed_midway += summary["resumed_from"] > 0 && summary["resumed_from"] < steps ? 1 : 0;
    CHECK(here.same_weights(out, "whole"));
    CHECK(here.log(out) == here.log("whole"));
    CHECK(summary["loss"] == whole["loss"]);
  }
  CHECK(resumed_midway >= trials(10));
}

TEST_CASE("a stopped run resumes with no flag but its folder, and a finished one succeeds") {
  const Workspace here;
  for (const char* recipe : {"--optimizer adafactor --freeze h.0 wpe",
                             "--precision fp16 --half-grads --seed 3 --val-fraction 0.2"}) {
    INFO(recipe);
    const std::string run = small_run + recipe + " --overwrite ";
    const Json whole = here.json(run + "--out whole");
    CHECK(here.json(run + placed(4, 3) + "--stop-after 4 --save-every 1 --out run")["steps"] == 4);
    const Json resumed = here.json("train --resume --out run" + placed(3, 1));
    CHECK(resumed["resumed_from"] == 4);
    CHECK(resumed["val_loss"] == whole["val_loss"]);
    CHECK(here.checkpoints("run").size() == 2);

    std::filesystem::remove(here / "run/model.safetensors");
    const Json finished = here.json("train --resume --out run");
    CHECK(finished["resumed_from"] == 6);
    CHECK(finished["loss"] == whole["loss"]);
    CHECK(here.same_weights("run", "whole"));
    CHECK(here.log("run") == here.log("whole"));
  }
  CHECK(here.json("train --resume --out run --steps 8 --lr 1e-6")["steps"] == 8);
  CHECK(here.log("run").back()["lr"] < 1e-6);  // The end of the cosine has moved down with it.
}

TEST_CASE("a signal finishes the step, saves and succeeds") {
  const Workspace here;
  const std::string run = small_run + "--schedule constant --overwrite ";
  for (const int signal : {SIGINT, SIGTERM}) {
    const std::string out = "run" + to_string(signal);
    Child child = here.start(words(run, placed(3, 2), "--steps 1e9 --json --out", out));
    child.await([&] { return here.steps_logged(out) >= 2; });
    child.signal(signal);
    const Ended ended = child.wait();
    REQUIRE(ended.status == 0);
    const std::size_t done = Json::parse(ended.out)["steps"];
    CHECK(here.steps_logged(out) == done);
    const std::string steps = " --steps " + to_string(done + 2);
    CHECK(here.json(words("train --resume --out", out, steps))["resumed_from"] == done);
    here.json(words(run, "--out whole", steps));
    CHECK(here.same_weights(out, "whole"));
  }
}

TEST_CASE("a damaged newest checkpoint falls back to the one before, and says so") {
  const Workspace here;
  here.json(small_run + "--out whole");
  for (const char* file : {"part-00001.bin", "manifest.json"}) {
    INFO(file);
    here.json(small_run + placed(2, 2) + "--save-every 2 --stop-after 4 --out run --overwrite");
    std::filesystem::resize_file(here.checkpoints("run").back() / file, 100);
    const Ended ended = here.run(small_run + "--resume --out run --json");
    CHECK_THAT(ended.err, contains("damaged") && contains(file));
    CHECK(Json::parse(ended.out)["resumed_from"] == 2);
    CHECK(here.same_weights("run", "whole"));
    CHECK(here.log("run") == here.log("whole"));
  }
  for (const std::filesystem::path& checkpoint : here.checkpoints("run")) {
    std::filesystem::resize_file(checkpoint / "part-00000.bin", 100);
  }
  here.refuses(small_run + "--resume --out run", 1, {"every checkpoint", "part-00000.bin"});
  CHECK(here.log("run") == here.log("whole"));
}

TEST_CASE("a disk that fills during a save leaves the checkpoint before") {
  const Workspace here;
  here.json(small_run + "--stop-after 2 --out run");
  here.refuses("train --resume --out run", 1, {"cannot write", "checkpoints"},
               "ulimit -f 16; exec");
  CHECK(here.json("train --resume --out run")["resumed_from"] == 2);
}

TEST_CASE("a resume with other data or another model is refused, but moved data is not") {
  const Workspace here;
  here.json(small_run + "--stop-after 2 --out run");
  const std::string resume = "train --resume --out run ";
  here.write("edited.txt", "1" + here.text.substr(1));
  here.refuses(resume + "--data edited.txt", 1,
               {"run/checkpoints", "data is different", "edited.txt"});
  here.refuses(resume + "--val-fraction 0.5", 1, {"data is different"});
  here.refuses(resume + "--width 32", 1, {"model is different", "width 16", "width 32"});
  here.refuses(resume + "--heads 4", 1, {"model is different", "heads 2", "heads 4"});
  here.refuses(resume + "--freeze wte", 1, {"--freeze is different"});
  here.refuses(resume + "--batch 4", 1, {"--batch was 17, but is now 4"});
  here.refuses(resume + "--optimizer sgd", 1, {"--optimizer was adamw"});
  CHECK(here.steps_logged("run") == 2);
  std::filesystem::rename(here / "text.txt", here / "moved.txt");
  here.refuses(resume, 1, {"text.txt"});
  CHECK(here.json(resume + "--data moved.txt")["resumed_from"] == 2);
}

TEST_CASE("a fine-tuning resumes without its first folder, but not with another") {
  const Workspace here;
  here.json(small_run + "--out base");
  here.json(small_run + "--seed 1 --out other");
  const std::string tune = "train --data text.txt --context 8 --steps 4 --model base --out ";
  here.json(tune + "whole");
  here.json(tune + "run --stop-after 1");
  here.refuses(tune + "run --resume --model other", 1, {"model is different", "other"});
  here.json(tune + "run --resume --stop-after 2");
  std::filesystem::rename(here / "base", here / "moved");
  here.json("train --resume --out run --stop-after 3");
  here.json(tune + "run --resume --model moved");
  CHECK(here.same_weights("run", "whole"));
}

TEST_CASE("an earlier run is replaced only when told, and only once the new one can start") {
  const Workspace here;
  here.json(small_run + "--out run");
  const std::string weights = here.weights("run");
  here.write("run/notes.txt", "mine");
  here.write("run/merges.txt", "of an earlier model");
  here.refuses(small_run + "--seed 1 --out run", 1, {"run already holds", "--overwrite"});
  here.refuses(small_run + "--out run --overwrite --data missing.txt", 1, {"missing.txt"});
  here.refuses(small_run + "--out run --overwrite --offload text.txt/disk", 1, {"text.txt/disk"});
  CHECK(here.checkpoints("run").size() == 1);
  CHECK((here.weights("run") == weights));

  here.json(small_run + "--steps 2 --out run --overwrite");
  CHECK(here.steps_logged("run") == 2);
  CHECK(here.checkpoints("run").size() == 1);
  CHECK(here.read("run/notes.txt") == "mine");
  CHECK_FALSE(here.has("run/merges.txt"));
  here.refuses("train --model run --out run/ --overwrite", 2, {"--out is the folder of --model"});

  here.write("download/model.safetensors", weights);
  here.refuses(small_run + "--out download --resume", 1, {"download holds", "no run to resume"});
}

TEST_CASE("two runs cannot write one folder") {
  const Workspace here;
  Child first = here.start(small_run + "--steps 1e9 --out run");
  first.await([&] { return here.steps_logged("run") > 0; });
  here.refuses(small_run + "--out run --overwrite", 1, {"another run is writing to run"});
  here.refuses(small_run + "--out ./run/ --resume", 1, {"another run"});
  CHECK(first.running());
}
