// `lockstep plan` against what real runs take of memory, addresses and disk.

#include <sys/vfs.h>

#include <nlohmann/json.hpp>

#include "trainer/program.hpp"

namespace {

std::size_t folder_bytes(const std::filesystem::path& folder) {
  std::size_t bytes = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    bytes += entry.is_regular_file() ? entry.file_size() : 0;
  }
  return bytes;
}

}  // namespace

#ifndef LOCKSTEP_SANITIZED  // A sanitizer has memory and addresses of its own.

namespace {

void check_peak(const Workspace& here, const std::string& flags) {
  const double planned = here.json("plan " + flags)["resident_bytes"];
  const double measured = here.json("train " + flags)["peak_resident_bytes"];
  INFO(flags);
  CHECK(planned == Approx(measured).epsilon(0.05).margin(16 << 20));
}

/// A Llama of one layer and zero weights, whose embedding and head are nearly all of it.
void write_wide_llama(const Workspace& here, std::size_t vocabulary, std::size_t width) {
  here.write("llama/config.json", Json{{"model_type", "llama"},
                                       {"vocab_size", vocabulary},
                                       {"hidden_size", width},
                                       {"intermediate_size", width},
                                       {"num_hidden_layers", 1},
                                       {"num_attention_heads", 2},
                                       {"max_position_embeddings", 64},
                                       {"tie_word_embeddings", false}}
                                      .dump());
  Json tensors;
  std::size_t end = 0;
  const auto add = [&](const std::string& name, const std::vector<std::size_t>& shape) {
    const std::size_t begin = end;
    end += sizeof(float) * shape.front() * (shape.size() == 2 ? shape.back() : 1);
    tensors[name + ".weight"] = {
        {"dtype", "F32"}, {"shape", shape}, {"data_offsets", {begin, end}}};
  };
  add("model.embed_tokens", {vocabulary, width});
  add("lm_head", {vocabulary, width});
  add("model.norm", {width});
  const std::string layer = "model.layers.0.";
  add(layer + "input_layernorm", {width});
  add(layer + "post_attention_layernorm", {width});
  for (const char* name : {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate",
                           "mlp.up", "mlp.down"}) {
    add(layer + name + "_proj", {width, width});
  }
  const std::string header = tensors.dump();
  const std::uint64_t length = header.size();
  here.write("llama/model.safetensors",
             std::string(reinterpret_cast<const char*>(&length), sizeof length) + header);
  std::filesystem::resize_file(here / "llama/model.safetensors", sizeof length + length + end);
}

}  // namespace

TEST_CASE("ranks take addresses in proportion to their memory") {
  const Workspace here;
  const std::string run = small_model + placed(8, 3) + "--steps 2 --batch 8 --micro-batch 1";
  CHECK(here.json("train" + run, "ulimit -v 4000000; exec")["steps"] == 2);
}

TEST_CASE("the plan is true of a large vocabulary with offload") {
  const Workspace here;
  write_wide_llama(here, 128'256, 64);
  here.json("tokenize --data text.txt --out ids.bin");
  check_peak(here,
             "--model llama --data ids.bin --context 32 --batch 2 --steps 2 --val-fraction 0 "
             "--offload disk" +
                 placed(1, 3));
}

TEST_CASE("the plan is true of many ranks, deep models and frozen layers") {
  const Workspace here;
  const std::string run = "--data text.txt --heads 2 --steps 2 --val-fraction 0 ";
  check_peak(here, run + "--layers 2 --width 32 --context 16 --offload disk" + placed(128, 3));
  check_peak(here, run + "--layers 200 --width 16 --context 8 --batch 2" + placed(2, 2));
  check_peak(here, run + "--layers 12 --width 64 --context 256 --batch 8 --micro-batch 8 " +
                       "--freeze wte wpe 'h.?' h.10");
}

TEST_CASE("passing the memory budget is never silent") {
  const Workspace here;
  const std::string run =
      " --data text.txt --layers 20 --width 16 --context 8 --steps 2 --batch 1 --val-fraction 0";
  const std::size_t budget = here.json("plan" + run)["peak_bytes"].get<std::size_t>() + (8 << 20);
  const std::string train = "train" + run + " --memory " + to_string(budget);
  CHECK_THAT(here.run(train).err, !contains("--memory"));

  // This makes glibc give each small allocation a page of its own, which no plan foresees.
  const Ended over = here.run(train + " --json", "MALLOC_MMAP_THRESHOLD_=0 MALLOC_TOP_PAD_=0 exec");
  CHECK(Json::parse(over.out)["peak_resident_bytes"] > budget);
  CHECK_THAT(over.err, contains("more than the") && contains("of --memory"));
}

TEST_CASE("one JSON line of half the memory budget is refused within that budget") {
  const Workspace here;
  here.write("long.jsonl", R"({"text": ")" + std::string(50'000'000, 'a') + "\"}\n");
  // Past the data limit, in KiB, an allocation fails, and the message would be another.
  here.refuses("train" + small_model + "--data long.jsonl --memory 100MB --threads 1", 1,
               {"long.jsonl", "limit of"}, "ulimit -d 97656; exec");
}

#endif

TEST_CASE("files on tmpfs count as memory") {
  const Workspace here;
  constexpr long tmpfs = 0x01021994;
  struct statfs system {};
  INFO("this test needs /dev/shm to be a tmpfs");
  REQUIRE(statfs("/dev/shm", &system) == 0);
  REQUIRE(system.f_type == tmpfs);
  const std::string run = " --data text.txt --model gpt2 --zero 3 --offload /dev/shm/lockstep-none";
  const Json plan = here.json("plan" + run);
  const std::size_t state = 16 * plan["parameters"].get<std::size_t>();
  const std::size_t resident = plan["resident_bytes"];
  CHECK(plan["peak_bytes"].get<std::size_t>() - resident == Approx(state).epsilon(0.001));
  here.refuses("train" + run + " --memory " + to_string(resident + state / 2), 1,
               {"tmpfs", "--offload DIR"});
}

TEST_CASE("the plan gives the disk that a run needs") {
  const Workspace here;
  const std::string run = small_model + placed(2, 3) + "--width 128 --batch 2 --steps 3 " +
                          "--save-every 1 --optimizer adamw8 --offload disk --out run";
  const Json plan = here.json("plan" + run);
  here.json("train" + run);
  const std::size_t checkpoint = folder_bytes(here.checkpoints("run").back());
  CHECK(plan["checkpoint_bytes"].get<double>() == Approx(checkpoint).epsilon(0.02));
  // At its fullest the folder had one checkpoint more, which was about to replace the oldest.
  CHECK(plan["out_bytes"].get<double>() ==
        Approx(folder_bytes(here / "run") + checkpoint).epsilon(0.02));

  // `ulimit -f` limits each rank's offload file, in blocks of 512 bytes.
  const std::string offloading =
      "train" + small_model + placed(2, 3) +
      "--width 128 --batch 2 --steps 1 --optimizer adamw8 --offload disk";
  const std::size_t blocks = plan["offload_bytes"].get<std::size_t>() / 2 / 512;
  here.json(offloading, "ulimit -f " + to_string(blocks * 101 / 100) + "; exec");
  here.refuses(offloading, 1, {"offload"}, "ulimit -f " + to_string(blocks * 99 / 100) + "; exec");
}

TEST_CASE("advice names the smaller optimizers, and fp32 where 16 bits take more") {
  const Workspace here;
  const std::string run = " --data text.txt --model gpt2 ";
  const auto peak = [&](const std::string& flags) -> std::size_t {
    return here.json("plan" + run + flags)["peak_bytes"];
  };
  const std::string budget = "--memory " + to_string(peak("--optimizer adamw8"));
  here.refuses("train" + run + budget, 1,
               {"--optimizer adamw8 --zero 0,", "--optimizer adafactor --zero 0,"});

  const std::size_t full = peak("");
  CHECK(peak("--precision bf16") > full);
  here.refuses("train" + run + "--precision bf16 --memory " + to_string(full), 1,
               {"--precision fp32 --zero 0,"});
  CHECK(peak("--precision bf16" + placed(4, 2)) < peak(placed(4, 2)));
}
