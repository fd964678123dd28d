#include "trainer/job/model_source.hpp"

#include <fnmatch.h>

#include <algorithm>
#include <variant>

#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

void set_dropout(GPT2Config& config, double rate) {
  config.embedding_dropout = config.attention_dropout = config.residual_dropout = rate;
}

void set_dropout(LlamaConfig& config, double rate) {
  config.attention_dropout = rate;
}

GPT2Config edited_preset(GPT2Config config, const Settings& settings) {
  config.layers = settings.layers.value_or(config.layers);
  config.heads = settings.heads.value_or(config.heads);
  config.width = settings.width.value_or(config.width);
  config.positions = std::max(config.positions, settings.context);
  set_dropout(config, settings.dropout.value_or(0));
  if (config.width % config.heads != 0) {
    refuse_call("--width is ", config.width, ", but must be a multiple of --heads, which is ",
                config.heads);
  }
  return config;
}

/// A glob may leave out whole parts at either end: `h.0` matches transformer.h.0.ln_1.weight.
bool glob_matches(const std::string& glob, const std::string& name) {
  const std::array forms{glob, glob + ".*", "*." + glob, "*." + glob + ".*"};
  return std::any_of(forms.begin(), forms.end(), [&](const std::string& form) {
    return ::fnmatch(form.c_str(), name.c_str(), 0) == 0;
  });
}

void freeze_matching(const Module& model, const std::string& glob) {
  const std::vector<Named<Parameter>> all = model.named_parameters();
  bool found = false;
  for (const auto& [name, parameter] : all) {
    if (glob_matches(glob, name)) {
      parameter.freeze();
      found = true;
    }
  }
  if (!found) {
    refuse_call("--freeze ", glob, " matches no parameter. They have names such as ",
                all.front().name, " and ", all[all.size() / 2].name);
  }
}

}  // namespace

std::size_t ModelSource::vocabulary() const {
  return std::visit([](const auto& sizes) { return sizes.vocabulary; }, config);
}

std::size_t ModelSource::positions() const {
  return std::visit([](const auto& sizes) { return sizes.positions; }, config);
}

std::string ModelSource::description() const {
  const char* family = std::holds_alternative<GPT2Config>(config) ? "GPT-2" : "Llama";
  return std::visit(
      [&](const auto& sizes) {
        return concat(family, " (layers ", sizes.layers, ", heads ", sizes.heads, ", width ",
                      sizes.width, ", vocabulary ", sizes.vocabulary, ", positions ",
                      sizes.positions, ")");
      },
      config);
}

CorpusOptions ModelSource::corpus_options() const {
  return {.tokenizer = tokenizer ? &*tokenizer : nullptr, .vocabulary = vocabulary()};
}

std::vector<std::int32_t> ModelSource::encode(std::string_view text) const {
  return tokenizer ? tokenizer->encode(text) : Tokens::from_bytes(text).to_vector();
}

std::string ModelSource::decode(std::span<const std::int32_t> ids) const {
  if (tokenizer) {
    return tokenizer->decode(ids);
  }
  std::string bytes;
  for (const std::int32_t id : ids) {
    bytes += id < 256 ? std::string(1, static_cast<char>(id)) : concat('<', id, '>');
  }
  return bytes;
}

bool is_preset(const std::string& name) {
  return GPT2Config::preset(name).has_value();
}

Path model_folder(const Settings& settings) {
  if (!settings.gave("model")) {
    refuse_call("--model is missing. Give a folder that train wrote, or a Hugging Face folder");
  }
  if (is_preset(settings.model) && !detail::is_folder(settings.model)) {
    refuse_call("--model ", settings.model, " is a preset, which has no trained weights. ",
                "Give a folder that train wrote, or a Hugging Face folder");
  }
  return settings.model;
}

ModelSource read_model_source(const Path& folder, const Settings& settings) {
  if (!detail::is_folder(folder)) {
    fail("--model ", folder.string(),
         detail::is_present(folder) ? " is not a folder" : " does not exist",
         ". Give the folder that holds config.json and the weights");
  }
  ModelSource source{.config = read_config(folder), .folder = folder, .tokenizer = {}};
  if (const std::optional<double> rate = settings.dropout) {
    std::visit([&](auto& config) { set_dropout(config, *rate); }, source.config);
  }
  if (Tokenizer::exists_in(folder)) {
    source.tokenizer.emplace(folder);
  } else if (source.vocabulary() > 256) {
    note(folder.string(), " has no tokenizer, so text is read as bytes");
  }
  return source;
}

ModelSource find_model_source(const Settings& settings) {
  const std::string& name = settings.model;
  if (const std::optional<GPT2Config> preset = GPT2Config::preset(name)) {
    if (detail::is_present(Path(name) / "config.json")) {
      note("--model ", name, " is the preset, from scratch. For the folder, write ./", name);
    }
    return {.config = edited_preset(*preset, settings), .folder = {}, .tokenizer = {}};
  }
  if (name.find('/') == std::string::npos && !detail::is_present(name)) {
    refuse_call("--model is ", name,
                ", but must be a folder, or tiny, small, gpt2, gpt2-medium or gpt2-large");
  }
  for (const char* flag : {"layers", "heads", "width"}) {
    if (settings.gave(flag)) {
      refuse_call("--", flag, " changes a preset, but the model in ", name, " has its own sizes");
    }
  }
  return read_model_source(name, settings);
}

DType arithmetic_type(const Settings& settings) {
  return settings.precision == "fp64" ? DType::float64 : DType::float32;
}

std::unique_ptr<LanguageModel> build_model(const ModelSource& source, const Settings& settings,
                                           Weights weights) {
  manual_seed(settings.seed);
  const DType dtype = arithmetic_type(settings);
  std::unique_ptr<LanguageModel> model = source.folder.empty() || weights == Weights::unread
                                             ? make_model(source.config, dtype)
                                             : load_pretrained(source.folder, source.config, dtype);
  for (const std::string& glob : settings.freeze) {
    freeze_matching(*model, glob);
  }
  model->recompute_blocks(settings.recompute);
  return model;
}

}  // namespace lockstep::trainer
