#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

TEST_CASE("a hub name is looked up in the Hugging Face cache, and offline says what is missing") {
  const Workspace here;
  const std::string snapshot = "home/hub/models--someone--otter-1.5/snapshots/0a1b";
  here.json(small_run + "--val-fraction 0 --out " + snapshot);
  here.write("home/hub/models--someone--otter-1.5/refs/main", "0a1b");
  const std::string home = "exec env -u HF_HUB_CACHE -u HUGGINGFACE_HUB_CACHE HF_HOME=home";
  const std::string eval = "eval --data text.txt --model ";
  CHECK(here.json(eval + "someone/otter-1.5", home) == here.json(eval + snapshot));
  CHECK(here.json(eval + "someone/otter-1.5", "exec env HF_HUB_CACHE=home/hub HF_HOME=none") ==
        here.json(eval + snapshot));
  here.json("tokenize --data text.txt --model someone/otter-1.5", home);
  const std::string tune = "train --data text.txt --steps 2 --out tuned --resume --model ";
  here.json(tune + "someone/otter-1.5 --stop-after 1", home);
  CHECK(here.json(tune + "someone/otter-1.5", home)["resumed_from"] == 1);

  here.refuses(eval + "someone/else", 1, {"home/hub", "unset HF_HUB_OFFLINE"}, home);
  for (const std::string& command : {eval, std::string("train --model ")}) {
    const int status = command == eval ? 1 : 2;
    here.refuses(command + "otter-1.5", status, {"Did you mean someone/otter-1.5?"}, home);
    here.refuses(command + "otter", status, {"its owner", "OWNER/otter"}, home);
  }
  here.refuses(eval + "gpt2", 2, {"openai-community/gpt2"}, home);
  here.refuses(eval + "'a/b; rm c'", 1, {"does not exist. Give the folder"}, home);
  std::filesystem::remove(here / (snapshot + "/model.safetensors"));
  here.refuses(eval + "someone/otter-1.5", 1, {"only partly", "unset HF_HUB_OFFLINE"}, home);
}

TEST_CASE("an adapter finds its base in the cache by a commit, a tag or its hash") {
  const Workspace here;
  const std::string repository = "hub/models--someone--otter/";
  const std::string hub = "exec env HF_HUB_CACHE=hub";
  here.json(small_run + "--out " + repository + "snapshots/0a1b");
  here.write(repository + "refs/main", "0a1b");
  here.json("train --model someone/otter --data text.txt --lora 2 --steps 2 --out tuned", hub);
  const std::string eval = "eval --data text.txt --model tuned";
  const Json expected = here.json(eval, hub);
  Json config = Json::parse(here.read("tuned/adapter_config.json"));
  CHECK(config.at("base_model_name_or_path") == "someone/otter");

  here.json(small_run + "--seed 1 --out " + repository + "snapshots/2c3d");
  here.write(repository + "refs/main", "2c3d");
  CHECK(here.json(eval, hub) == expected);

  config.erase("auto_mapping");
  const auto pin = [&](const char* revision) {
    config["revision"] = revision;
    here.write("tuned/adapter_config.json", config.dump());
  };
  pin("ffff");
  here.refuses(eval, 1, {"revision ffff", "unset HF_HUB_OFFLINE"}, hub);
  std::filesystem::remove(here / (repository + "refs/main"));
  here.write(repository + "refs/v1.0", "0a1b");
  for (const char* revision : {"0a1b", "v1.0"}) {
    pin(revision);
    CHECK(here.json(eval, hub) == expected);
  }
}

TEST_CASE("a run's folder is a model before the run has written one") {
  const Workspace here;
  const std::string eval = "eval --data text.txt --model ";
  here.json(small_run + placed(3, 2) + "--precision bf16 --stop-after 4 --eval-every 2 --out run");
  const Json exported = here.json(eval + "run");
  std::filesystem::remove(here / "run/model.safetensors");
  CHECK(here.json(eval + "run" + placed(2, 3)) == exported);
  CHECK_THAT(here.run(eval + "run").err, contains("has not ended") && contains("step-4"));
  std::filesystem::remove_all(here / "run/checkpoints");
  CHECK(here.json(eval + "run") == here.json(eval + "run/best"));
  std::filesystem::remove_all(here / "run/best");
  here.refuses(eval + "run", 1, {"no trained weights yet"});

  Child running =
      here.start(small_run + "--steps 1e9 --save-every 1 --keep-checkpoints 1 --out live");
  running.await([&] { return here.steps_logged("live") > 1; });
  for (int attempt = 0; attempt < 5; ++attempt) {
    CHECK(here.json("sample --tokens 3 --model live")["ids"].size() == 3);
  }
  CHECK(running.running());
}

TEST_CASE("from scratch, a folder gives its architecture but not its weights") {
  const Workspace here;
  here.json(small_run + "--lr 0.01 --out base");
  std::filesystem::remove(here / "base/model.safetensors");
  here.json(
      "train --model base --from-scratch --data text.txt --context 8 --batch 17 --micro-batch 2 "
      "--clip 0.5 --steps 6 --lr 1e-3 --stop-after 3 --out again");
  here.json("train --resume --out again");
  here.json(small_run + "--out preset");
  CHECK(here.same_weights("again", "preset"));
}
