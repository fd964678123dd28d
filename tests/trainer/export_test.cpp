#include <filesystem>
#include <string>

#include "trainer/program.hpp"

TEST_CASE("export writes a folder or GGUF, and replaces nothing unasked") {
  const Workspace here;
  here.json(small_run + "--out run");
  CHECK(here.json("export --model run --out copy")["type"] == "f32");
  CHECK(here.same_weights("copy", "run"));
  CHECK(here.read("copy/tokenizer.json") == here.read("run/tokenizer.json"));
  here.refuses("export --model run --out copy --type f16", 1, {"--overwrite"});
  here.json("export --model run --out copy --type f16 --overwrite");
  CHECK(here.weights("copy").size() < here.weights("run").size() * 2 / 3);
  here.refuses("export --model run --out run --type f16 --overwrite", 1, {"run"});

  CHECK(here.json("export --model run --out run.gguf --type q8_0")["format"] == "gguf");
  CHECK(here.read("run.gguf").starts_with("GGUF"));
  CHECK(here.json("export --model run --out LOUD.GGUF")["format"] == "gguf");
  here.refuses("export --model run --out run.gguf", 1, {"--overwrite"});
  here.refuses("export --model run --out other --type q8_0", 2, {"--format gguf"});
  here.refuses("export --model run", 2, {"--out is missing"});

  std::filesystem::remove(here / "run/model.safetensors");  // As while the run goes on.
  here.json("export --model run --out latest");
  here.json(small_run + "--out again");
  CHECK(here.same_weights("latest", "again"));
}

TEST_CASE("a model whose tokenizer is missing reads token files, and refuses text") {
  const Workspace here;
  here.write("shape/config.json", R"({"model_type": "gpt2", "vocab_size": 300, "n_embd": 8,
      "n_layer": 1, "n_head": 1, "n_positions": 8})");
  here.run("tokenize --data text.txt --out text.bin");
  here.json("train --model shape --from-scratch --data text.bin --steps 1 --out run");
  CHECK(here.json("eval --model run --data text.bin")["loss"] > 0);
  for (const char* call :
       {"eval --data text.txt", "train --data text.txt --out other", "tokenize --data text.txt",
        "sample --prompt a", "export --out a.gguf"}) {
    here.refuses(words(call, "--model run"), 1, {"has no tokenizer"});
  }
}

TEST_CASE("neither an export nor another run replaces a part of a run") {
  const Workspace here;
  here.json(small_run + "--out base");
  here.write("tune.toml", "model = 'base'\ndata = 'text.txt'\nout = 'tuned'\nsteps = 2\n");
  here.json("train --config tune.toml");
  const std::string weights = here.weights("tuned") + here.weights("tuned/best");
  here.refuses("export --config tune.toml --overwrite", 1, {"tuned", "holds a training run"});
  for (const char* command : {"export", "train"}) {
    for (const char* out : {"tuned/best/", "tuned/checkpoints"}) {
      here.refuses(words(command, "--config tune.toml --overwrite --out", out), 1,
                   {"of the run in"});
    }
  }
  CHECK((here.weights("tuned") + here.weights("tuned/best") == weights));
  here.json("export --model tuned --out tuned/half --type f16");
}
