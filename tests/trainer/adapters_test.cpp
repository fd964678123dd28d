#include <cmath>
#include <filesystem>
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
  work.refuses("train --resume --out tuned --steps 5", 1, {"the model is different", "changed"});
  CHECK_THAT(work.run("eval --data text.txt --model tuned/best").err,
             contains("is not the one that tuned/best was trained on"));
}

TEST_CASE("a run from an adapter that is gone resumes from its own folder") {
  const AdapterWorkspace work;
  const std::string first = work.run(work.lora + "--lora-alpha 5 --base-type q8 --out first").err;
  CHECK_THAT(first, contains("rank 3 and alpha 5, on a frozen base in q8"));
  const std::string more = "train --model first --data text.txt --batch 2 --steps 3 --out ";
  const std::string whole = work.run(more + "whole").err;
  CHECK_THAT(whole, contains("add --base-type q8") && !contains("is not the one"));
  work.json(more + "parts --stop-after 1");
  std::filesystem::remove_all(work / "first");
  work.refuses("train --resume --out parts --model base --lora-alpha 6", 1, {"--lora-alpha was 5"});
  work.json("train --resume --out parts");
  CHECK((work.adapter("parts") == work.adapter("whole")));
}

}  // namespace
