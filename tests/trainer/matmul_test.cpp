#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

TEST_CASE("training multiplies in int16 unless it is told otherwise, or is in float64") {
  const Workspace here;
  const Json usual = here.json(small_run + "--out usual");
  const Json exact = here.json(small_run + "--matmul fp32 --out exact");
  CHECK(usual["matmul"] == "int16");
  CHECK(exact["matmul"] == "fp32");
  CHECK_FALSE(here.same_weights("usual", "exact"));
  CHECK(usual["val_loss"].get<double>() == Approx(exact["val_loss"].get<double>()).epsilon(1e-4));
  CHECK(here.json(small_run + "--precision fp64 --no-save")["matmul"] == "fp32");
  here.refuses(small_run + "--precision fp64 --matmul int8", 2, {"--matmul int8", "fp64"});

  const std::string eval = "eval --model usual --data text.txt --context 8 ";
  CHECK(here.json(eval)["loss"] == here.json(eval + "--matmul fp32")["loss"]);
  CHECK(here.json(eval)["loss"] != here.json(eval + "--matmul int8")["loss"]);
}

TEST_CASE("a run remembers its --matmul, and has the same bits when it resumes on another layout") {
  const Workspace here;
  const std::string matmul = GENERATE("fp32", "int8");
  const std::string run = small_run + "--slices 2 --matmul " + matmul;
  here.json(run + " --out whole");
  here.json(run + " --stop-after 2 --out parts");
  here.json("train --resume --out parts --stop-after 4 --threads 3" + placed(3, 3));
  CHECK(here.json("train --resume --out parts --pipeline 2 --tensor 2" + placed(4, 1))["matmul"] ==
        matmul);
  CHECK(here.same_weights("parts", "whole"));
}

TEST_CASE("a run goes on with another --matmul, and says so") {
  const Workspace here;
  here.json(small_run + "--stop-after 2 --out run");
  here.refuses("train --resume --out run --precision fp64", 1, {"--precision was fp32"});
  CHECK_THAT(here.run("train --resume --out run --stop-after 4 --matmul fp32").err,
             contains("--matmul was int16, and is fp32 from here on"));
  CHECK(here.json("train --resume --out run")["matmul"] == "fp32");
}

TEST_CASE("a base in q8 says that --matmul does nothing to it") {
  const Workspace here;
  const std::string run = small_run + "--lora 2 --base-type q8 --no-save ";
  const std::string told = here.run(run + "--matmul int16").err;
  CHECK_THAT(told, contains("--matmul has no effect on a base in q8"));
  CHECK_THAT(told, !contains("int16 matmul"));
  CHECK_THAT(here.run(run).err, !contains("matmul"));
}
