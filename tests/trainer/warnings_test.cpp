// What the program tells a user whose run is not going as they think.

#include <fstream>
#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

TEST_CASE("a fine-tuning with no --data is warned of") {
  const Workspace here;
  CHECK_THAT(here.run(small_run + "--out base").err, !contains("there is no"));
  CHECK_THAT(here.run("train --model base --context 8 --steps 1 --val-fraction 0 --out tuned").err,
             contains("Warning: there is no --data"));
}

TEST_CASE("a run whose every step overflows says that the weights are unchanged") {
  const Workspace here;
  const Ended ended =
      here.run("train" + small_model +
               "--context 1 --batch 1 --steps 2 --precision fp16 --half-grads --json");
  REQUIRE(Json::parse(ended.out)["skipped_steps"] == 2);
  CHECK_THAT(ended.err, contains("every step overflowed"));
}

TEST_CASE("a resume with fewer steps than were done does not count past them") {
  const Workspace here;
  here.json(small_run + "--out run");
  const Ended ended = here.run("train --resume --out run --steps 2");
  CHECK(ended.status == 0);
  CHECK_THAT(ended.out, contains("Step 6") && !contains("6 of 2"));
}

TEST_CASE("a resume that finds no checkpoint says that it starts a new run") {
  const Workspace here;
  const std::string run = small_run + "--resume --out run";
  CHECK_THAT(here.run(run).err, contains("no checkpoint in run to resume"));
  CHECK_THAT(here.run(run).err, !contains("no checkpoint"));
}

TEST_CASE("a timeout names the flag that raises it") {
  const Workspace here;
  here.refuses(small_run + placed(8, 3) + "--steps 1e9 --timeout 1e-9", 1, {"raise --timeout."});
}

TEST_CASE("no control character reaches a terminal, in a message or in JSON") {
  const Workspace here;
  const std::string csi = "\xC2\x9B";
  CHECK_THAT(here.run("train --data 'a" + csi + "2J'").err, contains("a\uFFFD2J"));
  here.json(small_run + "--out run");
  const Ended ended = here.run("sample --model run --tokens 1 --json --prompt '" + csi + "'");
  CHECK_THAT(ended.out, contains("\\u009b") && !contains(csi));
}

TEST_CASE("a named encoding reads a spreadsheet's text, and a resume remembers it") {
  const Workspace here;
  here.write("ansi.txt", "caf\xE9 \x80" + here.text);
  here.write("utf8.txt", "café €" + here.text);
  here.refuses("train --data ansi.txt", 1, {"ansi.txt", "0xE9", "--encoding"});
  CHECK(here.json("tokenize --data ansi.txt --encoding windows-1252") ==
        here.json("tokenize --data utf8.txt"));
  here.json(small_run + "--data ansi.txt --encoding cp1252 --stop-after 1 --out run");
  CHECK(here.json("train --resume --out run")["resumed_from"] == 1);
  here.json("eval --model run --data ansi.txt --encoding cp1252");
}

TEST_CASE("a token file that is rewritten during a run stops it, with its progress saved") {
  const Workspace here;
  here.json("tokenize --data text.txt --out ids.bin");
  const std::string run =
      "train --data ids.bin --layers 1 --heads 1 --width 8 --context 8 "
      "--dropout 0.1 --schedule constant --val-fraction 0 ";
  Child child = here.start(run + placed(3, 2) + "--steps 1e9 --out run");
  child.await([&] { return here.steps_logged("run") >= 2; });
  const std::string ids = here.read("ids.bin");
  std::fstream(here / "ids.bin", std::ios::in | std::ios::out | std::ios::binary) << ids;
  const Ended ended = child.wait();
  CHECK(ended.status == 1);
  CHECK_THAT(ended.err, contains("ids.bin changed"));
  const std::size_t done = here.steps_logged("run");
  CHECK(here.json(words("train --resume --out run --steps", done + 2))["resumed_from"] == done);
  here.json(words(run, "--out whole --steps", done + 2));
  CHECK(here.same_weights("run", "whole"));
}

TEST_CASE("one step and one conversation are counted in the singular") {
  const Workspace here;
  here.write("one.csv", "question,answer\nb,c\n");
  CHECK_THAT(here.run(small_run + "--steps 1").err, contains("1 step of"));
  CHECK_THAT(here.run("tokenize --data one.csv").out, contains("1 conversation,"));
}
