#include <filesystem>
#include <memory>
#include <nlohmann/json.hpp>

#include "lockstep/io/hugging_face/pretrained.hpp"

#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing::base_record_test {

TEST_CASE("an adapter refuses a base with any other weight or size, but not a copy of its own") {
  const TempFolder folder;
  const auto save_base = [&](double change) {
    const std::unique_ptr<LanguageModel> base = small_model(1);
    base->parameters().at(3).mutable_values<double>()[5] += change;
    save_pretrained(folder / "base", *base);
  };
  save_base(0);
  const std::unique_ptr<LanguageModel> model = load_pretrained(folder / "base");
  add_adapters(*model, {.rank = 1});
  save_adapter(folder / "adapter", *model, folder / "base");
  const auto refusal = contains("is not the one that the adapter");
  save_base(1e-9);
  CHECK_THROWS_WITH(load_pretrained(folder / "adapter"), refusal);
  CHECK_THROWS_WITH(read_config(folder / "adapter"), refusal);
  CHECK_THROWS_WITH(load_adapter(folder / "adapter", *load_pretrained(folder / "base")), refusal);

  save_base(0);
  const auto edit_config = [&](const char* key, int value) {
    detail::Json config = detail::read_json(folder / "base/config.json");
    config[key] = value;
    folder.write("base/config.json", config.dump());
  };
  edit_config("eos_token_id", 3);
  std::filesystem::rename(folder / "base/model.safetensors", folder / "base/only.safetensors");
  detail::Json index;
  const detail::SafetensorsReader shard(folder / "base/only.safetensors");
  for (const auto& entry : shard.tensors()) {
    index["weight_map"][entry.first] = "only.safetensors";
  }
  folder.write("base/model.safetensors.index.json", index.dump());
  CHECK(detail::has_adapters(*load_pretrained(folder / "adapter")));
  edit_config("rms_norm_eps", 1);
  CHECK_THROWS_WITH(load_pretrained(folder / "adapter"), refusal);
}

TEST_CASE("the hash of a model is XXH64 of its tensors' hash and its config") {
  const TempFolder folder;
  Linear layer(1, 1, false);
  layer.weight.assign(Tensor::full({1, 1}, 1));
  save_weights(folder / "model.safetensors", layer);
  folder.write("config.json", R"({"b": 2, "a": 1, "use_cache": true})");
  // From Python's xxhash, on b"weight F32 [1,1]\n\0\0\x80\x3f" and then its digits + {"a":1,"b":2}.
  CHECK(detail::ModelFiles(folder.path()).hash() == "39d419595bffdf9e");
}

}  // namespace lockstep::testing::base_record_test
