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
  const double exact = here.json(eval)["loss"];
  const double rounded = here.json(eval + "--base-type q8")["loss"];
  CHECK(rounded != exact);
  CHECK(rounded == Approx(exact).epsilon(0.002));
  CHECK(here.json("sample --model alone --base-type q4 --tokens 3")["ids"].size() == 3);
  here.refuses("train --model run --data text.txt --base-type q8", 2, {"--lora"});
  here.refuses(eval + "--base-type q8 --precision fp64", 2, {"--precision fp32"});
}
