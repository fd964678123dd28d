// The first byte says what the rest is: a config.json, a manifest as it is, or a manifest's body
// and two parts. The last gets its checksums made right, so that mutations reach what is behind
// them.

#include <nlohmann/json.hpp>
#include "fuzz/fuzzer.hpp"

#include "lockstep/autograd/ops/arithmetic.hpp"
#include "lockstep/autograd/ops/reduce.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/checksum.hpp"
#include "lockstep/io/hugging_face/model_config.hpp"
#include "lockstep/optim/adafactor.hpp"

namespace {

using namespace lockstep;

constexpr std::string_view separator = "<part>";

struct Model : Module {
  Parameter& matrix = add_parameter("matrix", Parameter({2, 3}, Init::constant(1)));
  Parameter& vector = add_parameter("vector", Parameter({2}, Init::constant(2)));
  Tensor& count = add_buffer("count", Tensor::zeros({}, DType::int64));

  void step(Optimizer& optimizer) {
    optimizer.zero_grad();
    (sum(matrix) + sum(vector)).backward();
    optimizer.step();
  }
};

/// A real checkpoint with its last array moved to a second part, and "#0" and "#1" for checksums.
std::string sample_checkpoint() {
  Model model;
  Adafactor optimizer(model);
  model.step(optimizer);
  const std::filesystem::path saved = save_checkpoint(
      fuzz_folder() / "seed", model, optimizer, {.step = 1, .notes = {{"a", "b"}, {"c", "\xff"}}});
  std::string bytes = file_bytes(detail::part_path(saved, 0));
  detail::Manifest manifest = detail::read_manifest(saved);
  manifest.loss_scale.emplace();
  manifest.arrays.back().runs = {{1, 1}};
  manifest.parts = {{bytes.size() - 8, "#0"}, {8, "#1"}};
  const std::string text = detail::manifest_text(manifest);
  return detail::concat(text.substr(text.find('\n') + 1), separator,
                        bytes.insert(bytes.size() - 8, separator));
}

void load(std::string_view rest) {
  const std::vector<std::string_view> files = fuzz_parts(rest, separator, 3);
  std::string body(files[0]);
  for (const std::size_t part : {0, 1}) {
    fuzz_folder().write(detail::part_path("run/000001-step-1", part), files[part + 1]);
    if (const std::size_t at = body.find(detail::concat('#', part)); at != std::string::npos) {
      body.replace(at, 2, detail::Checksum().add(std::as_bytes(std::span{files[part + 1]})).text());
    }
  }
  fuzz_folder().write("run/000001-step-1/manifest.json", detail::sealed(body));
  Model model;
  Adafactor optimizer(model);
  const Checkpoint loaded = load_checkpoint(fuzz_folder() / "run", model, optimizer).value();
  fuzz_require(find_checkpoint(fuzz_folder() / "run").value().info == loaded.info,
               "finding and loading agree");
}

void configure(std::string_view text) {
  const std::filesystem::path file = fuzz_folder().write("model/config.json", text);
  const ModelConfig config = read_config(file.parent_path());
  const detail::Json saved = detail::config_json(config, DType::float32, detail::read_json(file));
  fuzz_require(detail::parse_config(detail::parse_json(saved.dump(), ""), "") == config,
               "a saved config reads back the same");
}

}  // namespace

std::vector<std::string> fuzz_seeds() {
  const auto config = [](const ModelConfig& model) {
    return "C" + detail::config_json(model, DType::float32, {}).dump();
  };
  const std::string checkpoint = sample_checkpoint();
  return {"P" + checkpoint, "M" + file_bytes(fuzz_folder() / "seed/000001-step-1/manifest.json"),
          config(GPT2Config{}), config(LlamaConfig{})};
}

void fuzz_one(std::string_view bytes) {
  const std::string_view rest = bytes.substr(bytes.empty() ? 0 : 1);
  if (bytes.starts_with('C')) {
    configure(rest);
  } else if (bytes.starts_with('M')) {
    detail::ManifestParser("manifest.json").parse(rest);
  } else {
    load(rest);
  }
}
