#include "hub/mock_hub.hpp"
#include "trainer/program.hpp"

namespace download_test {

mock::Files small_model_files(const Workspace& here) {
  here.json(small_run + "--out base");
  here.json("export --model base --out half --type bf16");
  mock::Files files;
  for (const char* name :
       {"config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"}) {
    files[name] = here.read(std::string("half/") + name);
  }
  return files;
}

/// The shell's text that runs the program with this Hub, and with none of the user's settings.
std::string online(const mock::Hub& hub) {
  return "exec env -i LD_LIBRARY_PATH=\"$LD_LIBRARY_PATH\" HF_HOME=home HF_ENDPOINT=" + hub.url();
}

TEST_CASE("a plan downloads no weights, a killed download resumes, and processes share it") {
  const Workspace here;
  mock::Hub hub({{"zoo/otter", small_model_files(here)}});
  const std::string plan = "plan --data text.txt --lora 2 --memory 1GB --model ";
  CHECK(here.json(plan + "zoo/otter", online(hub))["peak_bytes"] ==
        here.json(plan + "half")["peak_bytes"]);
  here.json("tokenize --data text.txt --model zoo/otter", online(hub));
  CHECK(hub.requests("model.safetensors").empty());

  hub.spoil("model.safetensors", [](const mock::Request&, mock::Reply& reply) {
    reply.cut = 3000;
    reply.stalls = true;
  });
  const std::string eval = "eval --data text.txt --json --model ";
  const std::string partial = "home/hub/models--zoo--otter/blobs/" +
                              mock::digest(here.weights("half"), EVP_sha256()) + ".incomplete";
  Child killed = here.start(eval + "zoo/otter", online(hub));
  killed.await([&] { return here.has(partial) && here.read(partial).size() == 3000; });
  killed.signal(SIGKILL);
  CHECK_THAT(killed.wait().err, contains("Downloading zoo/otter/model.safetensors"));

  hub.mend();
  Child first = here.start(eval + "zoo/otter", online(hub));
  Child second = here.start(eval + "zoo/otter", online(hub));
  const std::string expected = here.run(eval + "half").out;
  CHECK(first.wait().out == expected);
  CHECK(second.wait().out == expected);
  CHECK(hub.offsets("model.safetensors") == std::vector<std::size_t>{0, 3000});

  here.json("train --data text.txt --lora 2 --steps 1 --out tuned --model zoo/otter", online(hub));
  std::filesystem::remove_all(here / "home");
  here.json("eval --data text.txt --model tuned", online(hub));
}

TEST_CASE("neither a mistyped path nor an unsupported model starts a download of weights") {
  const Workspace here;
  mock::Hub hub(
      {{"zoo/yeti", {{"config.json", R"({"model_type": "yeti"})"}, {"model.safetensors", "w"}}}});
  here.write("runs/tiny-1/log.jsonl", "");
  here.refuses("chat --model runs/tiny-2", 1, {"runs/tiny-2 does not exist", "taken for a path"},
               online(hub));
  CHECK(hub.requests().empty());
  here.refuses("chat --model zoo/yeti", 1, {"model_type", "yeti"}, online(hub));
  CHECK(hub.requests("model.safetensors").empty());
}

}  // namespace download_test
