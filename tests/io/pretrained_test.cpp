#include <nlohmann/json.hpp>

#include "io/runs.hpp"

namespace pretrained_test {

using namespace lockstep;
using namespace lockstep::testing;
using detail::Json;
using Weights = std::map<std::string, Tensor>;

const Path gpt2 = fixture("pytorch/gpt2");

Weights weights_of(const Module& model) {
  Weights weights;
  for (const auto& [name, parameter] : model.named_parameters()) {
    weights[name] = parameter.copy();
  }
  return weights;
}

void write(const Path& file, const Weights& weights) {
  std::vector<detail::TensorSpec> specs;
  for (const auto& [name, tensor] : weights) {
    specs.push_back({name, tensor.dtype(), tensor.shape()});
  }
  detail::SafetensorsWriter writer(file, specs);
  for (const auto& [name, tensor] : weights) {
    writer.append({detail::Access::bytes(tensor), tensor.numel() * size_of(tensor.dtype())});
  }
  writer.commit();
}

/// What the small GPT-2 is, once it has been loaded from a file of `weights`.
Weights loaded_from(const Weights& weights) {
  const TempFolder folder;
  write(folder / "model.safetensors", weights);
  return weights_of(*load_pretrained(folder.path(), read_config(gpt2)));
}

bool same(const Weights& left, const Weights& right) {
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [](const auto& one, const auto& other) {
                      return one.first == other.first && gap(one.second, other.second) == 0;
                    });
}

TEST_CASE("a folder that transformers wrote is saved again as it was") {
  const Path source = fixture("pytorch") / GENERATE("gpt2", "llama");
  const TempFolder folder;
  save_pretrained(folder / "new", *load_pretrained(source, DType::float64), source);
  CHECK(names_in(folder / "new") ==
        std::set<std::string>{".lockstep-files", "config.json", "model.safetensors"});
  // The headers differ in the order of their keys alone.
  const auto parts = [](const Path& path) {
    const std::string bytes = file_bytes(path / "model.safetensors");
    const std::size_t length = detail::byte_at(bytes, 0) + 256 * detail::byte_at(bytes, 1);
    return std::pair(Json::parse(bytes.substr(8, length)), bytes.substr(8 + length));
  };
  CHECK((parts(folder / "new") == parts(source)));
  Json ours = detail::read_json(folder / "new/config.json");
  ours.erase("rope_theta");
  CHECK(ours.dump() == detail::read_json(source / "config.json").dump());
}

TEST_CASE("a saved folder is the same at every world size and stage") {
  const TempFolder folder;
  save_pretrained(folder / "alone", *load_pretrained(gpt2));
  for (const Setup& setup :
       {Setup{2, under_ddp}, Setup{3, 1}, Setup{4, 2}, Setup{7, 3},
        Setup{2, 3, {.precision = Precision::bf16, .offload = folder.path()}}}) {
    results_of(setup.world, [&](TestComm& comm) {
      const std::unique_ptr<LanguageModel> model = load_pretrained(gpt2);
      const Placed<SGD> optimizer(setup, *model, comm);
      save_pretrained(folder / "sharded", *model);
    });
    for (const char* name : {"config.json", "model.safetensors"}) {
      CHECK((file_bytes(folder / "sharded" / name) == file_bytes(folder / "alone" / name)));
    }
    std::filesystem::remove_all(folder / "sharded");
  }
}

TEST_CASE("at stage 3 no rank holds more than its shard while a model is loaded and saved") {
  const TempFolder folder;
  constexpr std::size_t bytes = std::size_t{1000} * 700 * sizeof(float);
  save_weights(folder / "in", Linear(1000, 700, false));
  const auto peaks = results_of(4, [&](TestComm& comm) {
    Linear layer(1000, 700, false);
    load_weights(folder / "in", layer);
    const Placed<SGD> optimizer({4, 3}, layer, comm);
    save_weights(folder / "out", layer);
    const MemoryBytes most = memory_usage().highest;
    return std::vector{most.params + most.activations, most.buffers};
  });
  for (const std::vector<std::size_t>& peak : peaks) {
    CHECK(peak[0] <= bytes / 4 + 64);
    CHECK(peak[1] <= detail::file_window_bytes);
  }
  CHECK((file_bytes(folder / "out") == file_bytes(folder / "in")));
}

TEST_CASE("under ZeRO a rank reads only its own slice of the file") {
  const Path counters = "/proc/thread-self/io";
  INFO("this test needs a kernel that counts each thread's reads in " << counters);
  REQUIRE(std::ifstream(counters).is_open());
  const TempFolder folder;
  save_weights(folder / "in", Linear(400, 100, false));
  const int stage = GENERATE(1, 2, 3);
  const auto counts = results_of(4, [&](TestComm& comm) {
    Linear layer(400, 100, false);
    load_weights(folder / "in", layer);
    const Placed<SGD> optimizer({4, stage}, layer, comm);
    std::string label;
    std::size_t bytes_read = 0;
    std::ifstream(counters) >> label >> bytes_read;
    return bytes_read;
  });
  for (const std::size_t bytes_read : counts) {
    CHECK(bytes_read >= 40'000);
    CHECK(bytes_read < 60'000);
  }
}

TEST_CASE("weights load from 16 bits, without the body's prefix, and past tables of masks") {
  const DType dtype = GENERATE(DType::float32, DType::float16, DType::bfloat16);
  Weights stored{{"h.0.attn.bias", Tensor::zeros({1, 1, 8, 8}, DType::uint8)},
                 {"transformer.h.1.attn.masked_bias", Tensor::zeros({})}};
  Weights expected;
  for (const auto& [name, tensor] : weights_of(*load_pretrained(gpt2))) {
    expected[name] = stored[name.substr(std::size("transformer"))] = tensor.copy(dtype);
  }
  CHECK(same(loaded_from(stored), expected));
}

TEST_CASE("a sharded folder loads, through links") {
  const TempFolder folder;
  const Weights expected = weights_of(*load_pretrained(gpt2));
  std::map<std::string, Weights> shards;
  Json index;
  for (const auto& [name, tensor] : expected) {
    const std::string shard = name.ends_with("bias") ? "one.safetensors" : "two.safetensors";
    shards[shard][name] = tensor;
    index["weight_map"][name] = shard;
  }
  folder.write("snapshot/model.safetensors.index.json", index.dump());
  for (const auto& [shard, weights] : shards) {
    write(folder / shard, weights);
    std::filesystem::create_symlink("../" + shard, folder / "snapshot" / shard);
  }
  std::filesystem::create_symlink(gpt2 / "config.json", folder / "snapshot/config.json");
  CHECK(same(weights_of(*load_pretrained(folder / "snapshot")), expected));
}

TEST_CASE("a tied weight may be stored under either name or both, but not with two values") {
  const Weights expected = weights_of(*load_pretrained(gpt2));
  Weights stored = expected;
  stored["lm_head.weight"] = stored["transformer.wte.weight"];
  CHECK(same(loaded_from(stored), expected));
  stored["transformer.wte.weight"] = Tensor::zeros({13, 8});
  CHECK_THROWS_WITH(loaded_from(stored), contains("lm_head.weight differ, but the model ties"));
  stored.erase("transformer.wte.weight");
  CHECK(same(loaded_from(stored), expected));
}

TEST_CASE("a head that the config ties, but that is stored with other values, is untied") {
  const TempFolder folder;
  std::filesystem::copy(gpt2 / "config.json", folder.path());
  Weights stored = weights_of(*load_pretrained(gpt2));
  Numbers head = stored.at("transformer.wte.weight").to_vector();
  const bool differs = GENERATE(false, true);
  head.back() += differs ? 1 : 0;
  stored["lm_head.weight"] = doubles({13, 8}, head).copy(DType::float32);
  write(folder / "model.safetensors", stored);
  save_pretrained(folder / "saved", *load_pretrained(folder.path()), folder.path());
  CHECK(detail::read_json(folder / "saved/config.json").at("tie_word_embeddings") == !differs);
  if (!differs) {
    stored.erase("lm_head.weight");
  }
  CHECK(same(weights_of(*load_pretrained(folder / "saved")), stored));
}

TEST_CASE("a missing, misshapen, mistyped, repeated or unexpected tensor is named with its file") {
  const auto check_refused = [](const std::string& name, const Tensor& tensor,
                                const std::string& cause) {
    Weights stored = weights_of(*load_pretrained(gpt2));
    stored[name] = tensor;
    if (!tensor.defined()) {
      stored.erase(name);
    }
    CHECK_THROWS_WITH(loaded_from(stored),
                      contains("model.safetensors") && contains(name) && contains(cause));
  };
  check_refused("transformer.h.1.attn.c_attn.bias", {}, "is missing");
  check_refused("transformer.h.0.mlp.c_fc.weight", Tensor::zeros({12, 8}),
                "has shape [12, 8], but the model needs [8, 12]");
  check_refused("transformer.ln_f.bias", Tensor::zeros({8}, DType::int32), "is I32");
  check_refused("ln_f.bias", Tensor::zeros({8}), "twice");
  check_refused("transformer.h.2.ln_1.bias", Tensor::zeros({8}), "unexpected");
}

TEST_CASE("saving carries over the source's tokenizer and other fields, and no earlier model's") {
  const TempFolder folder;
  const Path source = folder.write("source/vocab.json", "the source's").parent_path();
  std::filesystem::copy(gpt2, source);
  folder.write("out/tokenizer.json", "an earlier model's");
  folder.write("out/log.jsonl", "the caller's");
  auto config = std::get<GPT2Config>(read_config(source));
  config.residual_dropout = 0.25;
  save_pretrained(folder / "out", *load_pretrained(source, config), source);
  const std::string first = file_bytes(folder / "out/model.safetensors");
  save_pretrained(folder / "out", *load_pretrained(folder / "out"), folder / "out/.");
  CHECK((file_bytes(folder / "out/model.safetensors") == first));
  CHECK(names_in(folder / "out") == std::set<std::string>{".lockstep-files", "config.json",
                                                          "log.jsonl", "model.safetensors",
                                                          "set-aside-1", "vocab.json"});
  CHECK(file_bytes(folder / "out/set-aside-1/tokenizer.json") == "an earlier model's");
  CHECK(file_bytes(folder / "out/vocab.json") == "the source's");
  const Json json = detail::read_json(folder / "out/config.json");
  CHECK(json["eos_token_id"].get<int>() == 12);
  CHECK(json["resid_pdrop"].get<double>() == 0.25);
  CHECK(json["dtype"].get<std::string>() == "float32");
}

TEST_CASE("a save that fails is an error on every rank, and leaves the folder as it was") {
  const TempFolder folder;
  folder.write("model.safetensors", "old");
  const auto outcome = outcome_of(3, [&](TestComm& comm) {
    const std::unique_ptr<LanguageModel> model = load_pretrained(gpt2);
    const Placed<SGD> optimizer({3, 3}, *model, comm);
    save_pretrained(folder.path(), *model, fixture("pytorch/llama"));
  });
  check_all_failed(outcome, {"config.json is of another architecture"});
  CHECK(names_in(folder.path()) == std::set<std::string>{"model.safetensors"});
  CHECK(file_bytes(folder / "model.safetensors") == "old");
}

TEST_CASE("saved weights or adapters load back into a model that is sharded or split") {
  const TempFolder folder;
  const bool adapts = GENERATE(false, true);
  const auto made = [&](std::uint64_t seed) {
    manual_seed(seed);
    std::unique_ptr<LanguageModel> model = make_model(read_config(gpt2));
    if (adapts) {
      add_adapters(*model, {.rank = 2});
    }
    return model;
  };
  const char* const file = adapts ? "adapter_model.safetensors" : "model.safetensors";
  save_pretrained(folder / "saved", *made(1));
  for (const Setup& setup :
       {Setup{2, under_ddp}, Setup{3, 1},
        Setup{2, 3, {.precision = Precision::bf16, .offload = folder.path()}}}) {
    results_of(setup.world, [&](TestComm& comm) {
      const std::unique_ptr<LanguageModel> model = made(2);
      model->split(TensorParallel(adapts ? 1 : 2));
      const Placed<SGD> optimizer(setup, *model, comm);
      detail::PretrainedFormat::reload(folder / "saved", *model);
      save_pretrained(folder / "again", *model);
    });
    CHECK((file_bytes(folder / "again" / file) == file_bytes(folder / "saved" / file)));
    std::filesystem::remove_all(folder / "again");
  }
  CHECK_THROWS_WITH(detail::PretrainedFormat::reload(folder / "none", *made(2)), contains("none"));
}

TEST_CASE("any module's parameters and buffers go to a file and back") {
  const TempFolder folder;
  Net net;
  SGD optimizer(net);
  net.train_steps(optimizer, {0, 2});
  save_weights(folder / "net.safetensors", net);
  Net other;
  SGD other_optimizer(other);
  load_weights(folder / "net.safetensors", other);
  CHECK(values_of(other, other_optimizer) == values_of(net, optimizer));
  CHECK(other.seen.item() == 14);

  Net wider(21);
  CHECK_THROWS_WITH(load_weights(folder / "net.safetensors", wider), contains("first.weight"));
  CHECK(wider.seldom.item() == 0.5);
  const auto late = outcome_of(2, [&](TestComm& comm) {
    Net sharded;
    const Placed<SGD> placed({2, 2}, sharded, comm);
    load_weights(folder / "net.safetensors", sharded);
  });
  check_all_failed(late, {"Load the model before"});
}

}  // namespace pretrained_test
