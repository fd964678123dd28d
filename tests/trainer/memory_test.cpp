#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

TEST_CASE("plan gives the ZeRO paper's table") {
  const Workspace here;
  const auto check_gigabytes = [&](const std::string& flags, const std::vector<double>& expected) {
    Json plan = here.json("plan " + flags);
    for (std::size_t stage = 0; stage < 4; ++stage) {
      CHECK(plan["stages"][stage]["bytes"].get<double>() ==
            Approx(expected[stage] * 1e9).epsilon(0.003));
    }
    return plan;
  };
  check_gigabytes("--parameters 7.5e9 --world 64", {120, 31.4, 16.6, 1.88});
  check_gigabytes("--parameters 128e9 --world 256", {2048, 518, 263, 8});
  const std::string twenty = "--parameters 20e9 --world 8 --activations 10GB --memory ";
  CHECK(check_gigabytes(twenty + "80GB", {330, 120, 85, 50})["stage"] == 3);
  CHECK(here.json("plan " + twenty + "85GB")["stage"] == 2);
  CHECK(here.json("plan " + twenty + "49GB")["stage"].is_null());
  CHECK_THAT(here.run("plan " + twenty + "80GB").out, contains("Stage 3 is the lowest that fits"));

  const auto large = [&](const std::string& bandwidth) {
    return here.json("plan --parameters 175e9 --world 64 --compute-seconds 10 --bandwidth " +
                     bandwidth)["stages"][3];
  };
  CHECK(large("300GB")["bytes"] == 43'750'000'000);
  CHECK(large("300GB")["sent"].get<double>() == Approx(1.034e12).epsilon(0.001));
  CHECK(large("300GB")["bandwidth_needed"].get<double>() == Approx(310e9).epsilon(0.001));
  CHECK(large("300GB")["efficiency"].get<double>() == Approx(0.744).margin(0.0005));
  CHECK(large("25GB/s")["efficiency"].get<double>() == Approx(0.195).margin(0.0005));
  CHECK(large("1.25e9")["efficiency"].get<double>() == Approx(0.012).margin(0.0005));
}

TEST_CASE("zero auto takes the lowest stage that fits, and then recomputes") {
  const Workspace here;
  const std::string run = " --data text.txt --model small --world 4 ";
  const auto peak = [&](const std::string& flags) -> std::size_t {
    return here.json("plan" + run + flags)["peak_bytes"];
  };
  const auto choice = [&](std::size_t memory) {
    const Json plan = here.json("plan" + run + "--zero auto --memory " + to_string(memory));
    CHECK(plan["peak_bytes"] <= memory);
    return std::pair<int, bool>(plan["stage"], plan["recompute"]);
  };
  for (int stage = 0; stage < 4; ++stage) {
    CHECK(choice(peak("--zero " + to_string(stage))) == std::pair(stage, false));
  }
  CHECK(choice(peak("--zero 3") - 1).second);
  const std::size_t least = peak("--zero 3 --recompute");
  CHECK(choice(least) == std::pair(3, true));
  here.refuses("train" + run + "--zero auto --memory " + to_string(least - 1), 1,
               {"no ZeRO stage fits", "it would fit"});

  const std::string small = small_model + "--steps 1 --world 3";
  const std::size_t memory = here.json("plan" + small + " --zero 2")["peak_bytes"];
  const Ended ended =
      here.run("train" + small + " --json --zero auto --memory " + to_string(memory));
  CHECK_THAT(ended.err, contains("chose stage 2"));
  CHECK(Json::parse(ended.out)["stage"] == 2);
}

TEST_CASE("a run that cannot fit is refused with its figure, and with flags that do fit") {
  const Workspace here;
  here.refuses("train --data text.txt --layers 400 --width 65536 --out run", 1,
               {"needs 3", " TiB", "Even with"});
  CHECK_FALSE(here.has("run"));

  const std::string run = " --data text.txt --model gpt2 --world 4 --memory ";
  for (const char* memory : {"1500MB", "500MB"}) {
    const Ended ended = here.run("train" + run + memory);
    CHECK(ended.status == 1);
    const std::size_t begin = ended.err.find("With --");
    const std::size_t end = ended.err.find(" it would fit");
    INFO(ended.err);
    REQUIRE(begin < end);
    CHECK(here.json("plan" + run + memory)["fits"] == false);
    CHECK(here.json("plan" + run + memory + ended.err.substr(begin + 4, end - begin - 4))["fits"] ==
          true);
  }
}

TEST_CASE("an offload folder that is unwritable or full is named") {
  const Workspace here;
  here.refuses(small_run + placed(2, 3) + "--offload text.txt/disk", 1, {"text.txt/disk"});
  here.refuses(small_run + placed(2, 3) + "--offload full", 1, {"offload folder full"},
               "ulimit -f 8; exec");
}

TEST_CASE("two runs share an offload folder, and not even a killed one leaves a file") {
  const Workspace here;
  const std::string run = small_run + placed(2, 3) + "--offload disk ";
  Child other = here.start(run + "--seed 1 --steps 1e9 --out other");
  other.await([&] { return here.steps_logged("other") > 0; });
  here.json(run + "--out shared");
  CHECK(other.running());
  other.signal(SIGKILL);
  other.wait();
  here.json(small_run + "--out alone");
  CHECK(here.same_weights("shared", "alone"));
  CHECK(std::filesystem::is_empty(here / "disk"));
}

TEST_CASE("ten times the steps take no more memory") {
  const Workspace here;
  const std::string run = small_run + placed(2, 3) + "--batch 4 --out run --overwrite --steps ";
  const Json brief = here.json(run + "100");
  const Json longer = here.json(run + "1000");
  CHECK(longer["ranks"] == brief["ranks"]);
#ifndef LOCKSTEP_SANITIZED  // A sanitizer holds on to freed memory.
  CHECK(longer["peak_resident_bytes"] < brief["peak_resident_bytes"].get<int>() + (1 << 20));
#endif
}

TEST_CASE("ten times the context takes at most ten times the activations") {
  const Workspace here;
  const auto activations = [&](const std::string& context) {
    const Json rank = here.json(small_run + "--steps 1 --batch 1 --context " + context)["ranks"][0];
    return rank["peak"].get<double>() - 4 * rank["params"].get<double>();
  };
  CHECK(activations("1600") <= 10 * activations("160"));
}

TEST_CASE("checkpoints, the export, validation and the sample do not raise a rank's peak") {
  const Workspace here;
  for (const unsigned stage : {0, 3}) {
    const std::string run = small_model + placed(3, stage) + "--width 256 --steps 1 --batch 3";
    const Json planned = here.json("plan" + run)["ranks"];
    const Json measured = here.json("train" + run + " --out run --overwrite")["ranks"];
    for (std::size_t rank = 0; rank < 3; ++rank) {
      CHECK(measured[rank]["peak"] <= 1.01 * planned[rank]["peak"].get<double>());
    }
  }
}
