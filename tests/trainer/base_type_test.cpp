#include <cmath>
#include <string>

#include "trainer/program.hpp"

TEST_CASE("a bf16 model is held in bf16 unasked, and trains to the bits of float32") {
  const Workspace here;
  here.json(small_run + "--out run");
  here.json("export --model run --out narrow --type bf16");
  const std::string tune = "train --model narrow --data text.txt --context 8 --lora 2 --steps 3 ";
  here.json(tune + "--out usual");
  here.json(tune + "--base-type f32 --out wide");
  CHECK(here.read("usual/adapter_model.safetensors") ==
        here.read("wide/adapter_model.safetensors"));
  const std::string plan = "plan --memory 1GB --data text.txt --context 8 --lora 2 --model ";
  CHECK(here.json(plan + "narrow") == here.json(plan + "narrow --base-type bf16"));
  CHECK(here.json(plan + "narrow") != here.json(plan + "narrow --base-type f32"));
  CHECK(here.json(plan + "run") == here.json(plan + "run --base-type f32"));
}

TEST_CASE("adapters on a quantized base have the same bits on any ranks, and after a resume") {
  const Workspace here;
  here.json(small_run + "--lr 0.02 --out run");
  const std::string tune = "train --model run --data text.txt --context 8 --lora 2 --steps 4 ";
  here.json(tune + "--base-type q4 --out alone");
  here.json(tune + "--base-type q4 --out parts --stop-after 2 --offload disk" + placed(3, 3));
  here.refuses("train --resume --out parts --base-type q8", 1, {"--base-type was q4"});
  here.json("train --resume --out parts" + placed(2, 1));
  here.json(tune + "--out exact");
  const std::string adapter = here.read("alone/adapter_model.safetensors");
  CHECK((here.read("parts/adapter_model.safetensors") == adapter));
  CHECK((here.read("exact/adapter_model.safetensors") != adapter));

  const std::string eval = "eval --model alone --data text.txt --context 8 ";
  const double exact = here.json(eval + "--base-type f32")["loss"];
  const double rounded = here.json(eval + "--base-type q8")["loss"];
  CHECK(rounded != exact);
  CHECK(rounded == Approx(exact).epsilon(0.002));
  CHECK(here.json("sample --model alone --base-type q4 --tokens 3")["ids"].size() == 3);
  here.refuses("train --model run --data text.txt --base-type q8", 2, {"--lora"});
  here.refuses(eval + "--base-type q8 --precision fp64", 2, {"--precision fp32"});
}

TEST_CASE("an adapter is scored, sampled and exported on the base that it was trained on") {
  const Workspace here;
  here.json("train" + small_model + "--batch 17 --steps 200 --lr 0.02 --out run");
  here.json("train --model run --data text.txt --lora 2 --steps 4 --base-type q4 --out tuned");
  const auto loss = [&](const std::string& model) -> double {
    return here.json("eval --data text.txt --context 8 --model " + model)["loss"];
  };
  const double exact = loss("tuned --base-type f32");
  const double trained = loss("tuned --base-type q4");
  CHECK(loss("tuned") == trained);
  CHECK(std::abs(exact - trained) > 1e-3);
  CHECK(here.json("sample --model tuned") == here.json("sample --model tuned --base-type q4"));
  here.refuses("sample --model tuned --precision fp64", 2, {"in q4", "--base-type f32"});

  // An export has the rounded weights, but does not round activations as the products did.
  here.json("export --model tuned --out merged");
  CHECK(std::abs(loss("merged") - trained) < std::abs(exact - trained) / 3);
  here.json("export --model tuned --out unrounded --base-type f32");
  CHECK(loss("unrounded") == Approx(exact).epsilon(1e-5));
}
