#include <cmath>
#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

TEST_CASE("eval takes whole windows, and gives one loss on any ranks") {
  const Workspace here;
  here.json(small_run + "--lr 0.02 --out run");
  const std::string eval = "eval --model run --data text.txt --context 30";
  const Json alone = here.json(eval);
  const double loss = alone["loss"];
  CHECK(alone["tokens"] == 66 * 30);
  CHECK(alone["perplexity"].get<double>() == Approx(std::exp(loss)));
  CHECK(here.json(eval + placed(3, 3))["loss"] == loss);
  CHECK(here.json(eval + " --precision fp64 --batch 5")["loss"].get<double>() == Approx(loss));
  CHECK(here.json(eval + " --precision bf16")["loss"].get<double>() == Approx(loss).margin(0.01));
  here.write("short.txt", here.text.substr(0, 30));
  const Json few = here.json("eval --model run --data short.txt --context 30");
  CHECK(few["tokens"] == 29);
  CHECK(few["loss"] == here.json("eval --model run --data short.txt --context 29")["loss"]);
  here.write("short.txt", "1");
  here.refuses("eval --model run --data short.txt", 1, {"short.txt is too short"});
}

TEST_CASE("sample continues what the model has learnt") {
  const Workspace here;
  std::string cycle;
  while (cycle.size() < 1000) {
    cycle += "ab\xC3\xA9";
  }
  here.write("text.txt", cycle);
  here.json(small_run + "--context 16 --width 64 --batch 4 --steps 150 --lr 0.003 --out run");
  const std::string sample = "sample --model run --prompt ab --tokens 6 ";
  const std::string expected = cycle.substr(0, 8);
  CHECK(here.run(sample + "--temperature 0").out == expected + "\n");
  CHECK(here.json(sample + "--temperature 9 --top-k 1")["text"] == expected);
  const Json hot = here.json(sample + "--temperature 9");
  CHECK(hot["ids"].size() == 6);
  CHECK(here.json(sample + "--temperature 9") == hot);
  CHECK(here.json(sample + "--temperature 9 --seed 1") != hot);
  CHECK(here.json("sample --model run --tokens 100")["ids"].size() == 100);  // Past 64 positions.
}

TEST_CASE("a token file trains as its text does") {
  const Workspace here;
  here.write("word.txt", "h\xC3\xA9");
  CHECK(here.json("tokenize --data word.txt") == Json::parse(R"({"ids": [104, 195, 169]})"));
  here.json(small_run + "--out from_text");
  CHECK(here.run("tokenize --model from_text --data text.txt --out ids.bin").status == 0);
  here.refuses("tokenize --data word.txt --out ids.bin", 1, {"ids.bin already exists"});
  here.refuses("tokenize --model ./gone --data word.txt", 1, {"gone does not exist"});
  std::filesystem::rename(here / "ids.bin", here / "text.txt");
  here.json(small_run + "--out from_ids");
  CHECK(here.same_weights("from_ids", "from_text"));
}

TEST_CASE("a folder's tokenizer cuts the text, and goes into the fine-tuned folder") {
  const Workspace here;
  here.json(small_run + "--out base");
  for (const char* name : {"base/tokenizer.json", "base/tokenizer_config.json"}) {
    std::filesystem::remove(here / name);  // The preset's, which would win.
  }
  here.write("base/vocab.json", R"({"a": 0, "b": 1, "ab": 2, "<|endoftext|>": 3})");
  here.write("base/merges.txt", "#version: 0.2\na b\n");
  here.write("notes/1.txt", "abba");
  here.write("notes/2.txt", "aab");
  const std::vector<int> ids{2, 1, 0, 3, 0, 2};
  CHECK(here.json("tokenize --model base --data notes --out ids.bin")["ids"] == ids);
  here.json(
      "train --model base --data notes --context 5 --val-fraction 0 --steps 60 --lr 0.02 "
      "--dropout 0 --out tuned");
  CHECK(here.json("tokenize --model tuned --data notes")["ids"] == ids);
  // The sample ends where the first document did.
  CHECK(here.json("sample --model tuned --prompt ab --temperature 0")["text"] == "abba");
}
