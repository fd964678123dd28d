#include <cmath>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>

#include "program.hpp"

namespace {

/// Has a trained model in base/.
struct AdapterWorkspace : Workspace {
  AdapterWorkspace() { json(small_run + "--out base"); }

  std::string adapter(const std::string& out) const {
    return read(out + "/adapter_model.safetensors");
  }
  double loss(const std::string& model) const {
    return json("eval --data text.txt --model " + model).at("loss");
  }

  const std::string lora =
      "train --model base --data text.txt --lora 3 --batch 5 --micro-batch 1 --steps 4 --lr 0.01 ";
};

TEST_CASE("the default learning rate of adapters is 1e-3, and falls with an alpha above 32") {
  const AdapterWorkspace work;
  const auto rate = [&](const std::string& flags) -> double {
    work.json("train --model base --data text.txt --steps 1 --out run --overwrite " + flags);
    return work.record("run").at("config").at("lr");
  };
  CHECK(rate("--lora 3") == 1e-3);
  CHECK(rate("--lora 3 --lora-alpha 64") == 5e-4);
  CHECK(rate("--lora 3 --lora-alpha 1000") == 2e-4);
}

TEST_CASE("adapters train to the same bits on any layout, and across a resume") {
  const AdapterWorkspace work;
  const std::string run = work.lora + GENERATE(as<std::string>(), "--lora-dropout 0.2 ",
                                               "--optimizer adafactor --precision bf16 ");
  work.json(run + "--out one --threads 1");
  int number = 0;
  for (const std::string& layout : {placed(2, 1) + "--threads 2", placed(3, 2) + "--recompute",
                                    placed(2, 3) + "--offload disk"}) {
    const std::string out = "other" + to_string(++number);
    work.json(words(run, layout, "--out", out));
    CHECK((work.adapter(out) == work.adapter("one")));
  }
  work.json(run + placed(3, 3) + "--out resumed --stop-after 2");
  work.json("train --resume --out resumed" + placed(2, 0));
  CHECK((work.adapter("resumed") == work.adapter("one")));
  CHECK(work.log("resumed") == work.log("one"));
}

TEST_CASE("an adapter is trained further with its own dropout, and scored without") {
  const AdapterWorkspace work;
  work.json(work.lora + "--lora-dropout 0.25 --out tuned");
  work.json("export --model tuned --out merged");
  CHECK(std::abs(work.loss("merged") - work.loss("tuned")) < 1e-5);
  const auto loss_with = [&](const std::string& flags) -> double {
    return work.json("train --model tuned --data text.txt --batch 2 --steps 1 " + flags).at("loss");
  };
  const double own = loss_with("");
  CHECK(own == loss_with("--dropout 0.1 --lora-dropout 0.25"));
  CHECK(own != loss_with("--lora-dropout 0"));
  CHECK(loss_with("--dropout 0") == loss_with("--dropout 0 --lora-dropout 0"));
}

TEST_CASE("a run with --lora leaves adapter folders, which every command takes") {
  const AdapterWorkspace work;
  work.json(work.lora + "--out tuned");
  CHECK((work.has("tuned/best/adapter_config.json") && !work.has("tuned/model.safetensors")));
  const double tuned = work.loss("tuned");
  CHECK(tuned < work.loss("base") - 0.01);
  work.json("sample --model tuned/best --prompt 1 --tokens 2");
  work.json("export --model tuned --out merged");
  CHECK(std::abs(work.loss("merged") - tuned) < 1e-5);
  work.json("train --model tuned --data text.txt --steps 4 --lr 0.01 --out further");
  CHECK(work.loss("further") < tuned);

  std::filesystem::remove(work / "tuned/adapter_model.safetensors");  // As while the run lasts.
  CHECK(work.loss("tuned") == tuned);

  work.refuses("export --model tuned --out base --overwrite", 1, {"would be lost"});
  work.refuses("train --model tuned --data text.txt --lora 4", 2, {"rank 3"});
  work.refuses(work.lora + "--lora-targets wte", 2, {"--lora-targets wte"});
  work.refuses("train --model base --data text.txt --lora-alpha 4", 2, {"needs --lora"});
  work.refuses("train --model base --data text.txt --memory 1M", 1, {"--lora", "--base-type"});
  work.json(small_run + "--seed 1 --out base --overwrite");
  work.refuses("train --resume --out tuned --steps 5", 1, {"base"});
  work.refuses("train" + small_model + "--lora 2", 2, {"random", "trained --model"});
}

TEST_CASE("every command refuses a copy of an adapter whose base was replaced") {
  const AdapterWorkspace work;
  work.json(work.lora + "--out tuned");
  const double best = work.loss("tuned/best");
  std::filesystem::copy(work / "tuned/best", work / "copy");
  std::filesystem::copy(work / "base", work / "original");
  work.json(small_run + "--seed 1 --out base --overwrite");
  for (const char* command : {"eval --data text.txt", "sample", "chat --prompt a",
                              "export --out merged", "train --data text.txt --out more"}) {
    work.refuses(words(command, "--model copy"), 1, {"base is not the one", "copy was trained on"});
  }

  Json config = Json::parse(work.read("copy/adapter_config.json"));
  config["base_model_name_or_path"] = "original";
  work.write("copy/adapter_config.json", config.dump());
  CHECK(work.loss("copy") == best);
  config["base_model_name_or_path"] = "base";
  config.erase("auto_mapping");  // As PEFT writes it.
  work.write("copy/adapter_config.json", config.dump());
  CHECK(work.loss("copy") != best);
}

TEST_CASE("an adapter names its base with no absolute path, and finds it after a move") {
  const AdapterWorkspace work;
  std::filesystem::create_directories(work / "project/models");
  std::filesystem::rename(work / "base", work / "project/models/base");
  work.json(words("train --data text.txt --lora 2 --steps 2 --out project/runs/tuned --model",
                  (work / "project/models/base/").string()));
  const double tuned = work.loss("project/runs/tuned");
  const double best = work.loss("project/runs/tuned/best");
  for (const std::string folder : {"project/runs/tuned", "project/runs/tuned/best"}) {
    const std::string config = work.read(folder + "/adapter_config.json");
    CHECK_THAT(config, !contains("\"/"));
    CHECK(Json::parse(config).at("base_model_name_or_path") == "project/models/base");
  }

  std::filesystem::create_directories(work / "deeper");
  std::filesystem::rename(work / "project", work / "deeper/moved");
  work.json(small_run + "--seed 1 --out project/models/base");  // Another model, by the old name.
  std::filesystem::copy(work / "deeper/moved/runs/tuned/best", work / "deeper/moved/copy");
  CHECK(work.loss("deeper/moved/runs/tuned") == tuned);
  CHECK(work.loss("deeper/moved/runs/tuned/best") == best);
  CHECK(work.loss("deeper/moved/copy") == best);
}

TEST_CASE("a run from an adapter that is gone resumes from its own folder") {
  const AdapterWorkspace work;
  const std::string first = work.run(work.lora + "--lora-alpha 5 --base-type q8 --out first").err;
  CHECK_THAT(first, contains("rank 3 and alpha 5, on a frozen base in q8"));
  const std::string more = "train --model first --data text.txt --batch 2 --steps 3 --out ";
  CHECK_THAT(work.run(more + "whole").err, contains("on a frozen base in q8"));
  work.json(more + "exact --base-type f32 --stop-after 1");
  CHECK_THAT(work.run("train --resume --out exact").err,
             contains("on a frozen base in f32") && contains("Resuming after step 1"));
  work.json(more + "parts --stop-after 1");
  std::filesystem::remove_all(work / "first");
  work.refuses("train --resume --out parts --model base --lora-alpha 6", 1, {"--lora-alpha was 5"});
  work.json("train --resume --out parts");
  CHECK((work.adapter("parts") == work.adapter("whole")));
}

}  // namespace
