#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>
#include <variant>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/io/families.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/io/hugging_face/labels.hpp"
#include "lockstep/io/hugging_face/model_config.hpp"
#include "lockstep/io/hugging_face/published_form.hpp"

namespace lockstep {

namespace detail {

/// A family that needs more of config.json than a `ModelConfig` holds.
struct AddedFamily final : FamilyParts {
  AddedFamily(const Family& own, bool is_built_in, Json json, Json outer, std::string start,
              std::filesystem::path from)
      : family(own),
        built_in(is_built_in),
        fields(std::move(json)),
        wrapper(std::move(outer)),
        prefix(std::move(start)),
        folder(std::move(from)) {}

  std::string_view name() const override { return family.name; }
  void replace(DecoderParts& parts, const GPT2Config& config) const override {
    apply(parts, config);
  }
  void replace(DecoderParts& parts, const LlamaConfig& config) const override {
    apply(parts, config);
  }

  void apply(DecoderParts& parts, const ModelConfig& config) const {
    parts.skips_uncounted = built_in;
    if (!wrapper.is_null()) {
      parts.names.body = wrapped_body;
    }
    if (family.parts != nullptr) {
      family.parts(parts, config, {fields, prefix});
    }
  }

  Family family;
  bool built_in;
  Json fields;         ///< All of config.json or its text_config, with what only this family knows.
  Json wrapper;        ///< All of config.json, if it has a text_config.
  std::string prefix;  ///< For errors.
  std::filesystem::path folder;
};

/// Returns `visit` of the config that a decoder has.
template <class Config, class Visit>
decltype(auto) visit_decoder(Config& config, const Visit& visit) {
  if (std::holds_alternative<BertConfig>(config)) {
    fail("a BERT model is an encoder, so it can only be a classifier, and not a language model");
  }
  auto* const gpt2 = std::get_if<GPT2Config>(&config);
  return gpt2 != nullptr ? visit(*gpt2) : visit(std::get<LlamaConfig>(config));
}

inline const AddedFamily* added_family(const ModelConfig& config) {
  if (std::holds_alternative<BertConfig>(config)) {
    return nullptr;
  }
  return dynamic_cast<const AddedFamily*>(
      visit_decoder(config, [](const auto& typed) { return typed.added.get(); }));
}

inline const Family* find_family(const Json& model_type, std::span<const Family> among) {
  for (const Family& family : among) {
    if (family.model_type.empty() || family.name.empty() || family.classes[0].empty() ||
        family.read == nullptr) {
      fail("the Family \"", family.model_type, "\" needs a model_type, a name, a class and read");
    }
    if (model_type == std::string(family.model_type) ||
        (!family.files.wrapper_type.empty() &&
         model_type == std::string(family.files.wrapper_type))) {
      return &family;
    }
  }
  return nullptr;
}

inline std::string supported_families(std::span<const Family> added = {}) {
  std::string list = "the supported architectures are";
  for (const Family& family : added) {
    list += concat(' ', family.model_type, ',');
  }
  for (const Family& family : families) {
    list += &family == &families.front() ? " " : &family == &families.back() ? " and " : ", ";
    list += family.model_type;
  }
  return list;
}

LOCKSTEP_INLINE const Family& family_of(const ModelConfig& config) {
  if (const AddedFamily* added = added_family(config)) {
    return added->family;
  }
  if (const auto* encoder = std::get_if<BertConfig>(&config)) {
    return *find_family(encoder->distilled ? "distilbert" : "bert", families);
  }
  const auto* decoder = std::get_if<LlamaConfig>(&config);
  const std::string type(decoder == nullptr ? "gpt2" : decoder->model_type);
  const Family* family = find_family(type, families);
  if (family == nullptr ||
      (decoder != nullptr && (type == "gpt2" || family->write == write_bert))) {
    fail("a LlamaConfig cannot have the model_type ", type, ": ", supported_families());
  }
  if (family->parts != nullptr) {
    fail("a LlamaConfig of the model_type ", type, " must come from read_config");
  }
  return *family;
}

LOCKSTEP_INLINE ConfigFields own_fields(const ModelConfig& config) {
  static const Json none = Json::object();
  const AddedFamily* const added = added_family(config);
  return added != nullptr ? ConfigFields(added->fields, added->prefix) : ConfigFields(none, "");
}

LOCKSTEP_INLINE std::filesystem::path wrapper_folder(const ModelConfig& config) {
  const AddedFamily* const added = added_family(config);
  return added != nullptr && !added->wrapper.is_null() ? added->folder : "";
}

LOCKSTEP_INLINE ModelConfig resolved(ModelConfig config) {
  std::visit([](auto& typed) { typed = resolved(typed); }, config);
  return config;
}

LOCKSTEP_INLINE DecoderParts parts_of(const ModelConfig& config) {
  return visit_decoder(config, [](const auto& typed) { return parts_of(typed); });
}

LOCKSTEP_INLINE std::string body_prefix(const ModelConfig& config) {
  const std::string body = std::holds_alternative<BertConfig>(config)
                               ? std::string(family_of(config).model_type)
                               : parts_of(config).names.body;
  return body.empty() ? body : body + '.';
}

inline void require_known_head(const ConfigFields& fields, const Family& family) {
  const auto is_named = [&](std::string_view name) {
    return !name.empty() && fields["architectures"] == Json::array({std::string(name)});
  };
  if (std::none_of(family.classes.begin(), family.classes.end(), is_named) &&
      !is_named(classifier_class(family))) {
    fields.require(
        "architectures", {},
        concat("only ", family.classes[0], " and ", classifier_class(family), " are supported"));
  }
}

inline void refuse_common_features(const ConfigFields& fields, const Family& family) {
  fields.require("quantization_config", {}, "quantized models are not supported");
  fields.require("transformers_weights", {"model.safetensors", "model.safetensors.index.json"},
                 "the weights must be in model.safetensors or its shards");
  if (!family.files.has_per_layer_config) {
    fields.require("per_layer_config", {Json::object()}, "all layers must have the same sizes");
  }
  fields.require("pruned_heads", {Json::object()}, "pruned heads are not supported");
  fields.require("add_cross_attention", {false}, "cross-attention is not supported");
  fields.require("is_encoder_decoder", {false}, "only decoders are supported");
  const bool causal = family.write != write_bert;
  fields.require("is_causal", {causal},
                 causal ? "only causal attention is supported" : "an encoder attends both ways");
  fields.require("attention_chunk_size", {}, "attention in chunks is not supported");
}

/// The text_config of a wrapper, which has the last word on whether the head is tied.
inline Json unwrapped(const ConfigFields& wrapper, const Family& family) {
  const std::string name(family.files.wrapper_class);
  wrapper.require("architectures",
                  {Json::array({name}), Json::array({classifier_class(family, true)})},
                  concat("only ", name, " is supported"));
  wrapper.require("quantization_config", {}, "quantized models are not supported");
  wrapper.inside("text_config")
      .require("model_type", {std::string(family.model_type)},
               concat("only ", family.model_type, " is supported there"));
  Json text = wrapper["text_config"];
  if (text.is_null()) {
    wrapper.refuse("text_config", "it must describe the text model");
  }
  if (wrapper.has("tie_word_embeddings")) {
    text["tie_word_embeddings"] = wrapper.flag_or("tie_word_embeddings", false);
  }
  return text;
}

LOCKSTEP_INLINE ModelConfig parse_config(const Json& json, const std::string& file,
                                         std::span<const Family> added) {
  const ConfigFields outer(json, file + ": ");
  const Family* const own = find_family(outer["model_type"], added);
  const Family* const family = own != nullptr ? own : find_family(outer["model_type"], families);
  if (family == nullptr) {
    outer.refuse("model_type", supported_families(added));
  }
  const bool wrapped = outer["model_type"] != std::string(family->model_type);
  const Json text = wrapped ? unwrapped(outer, *family) : json;
  const std::string prefix = file + (wrapped ? ": text_config." : ": ");
  const ConfigFields fields(text, prefix);
  require_known_head(fields, *family);
  refuse_common_features(fields, *family);
  ModelConfig config = family->read(fields);
  if (auto* decoder = std::get_if<LlamaConfig>(&config)) {
    decoder->model_type = family->model_type;
  }
  try {
    config = resolved(config);
  } catch (const Error& error) {
    fail(file, " describes no possible model: ", error.what());
  }
  if (own != nullptr || wrapped || family->parts != nullptr || family->write == nullptr) {
    const FamilyHandle handle(
        std::make_unique<AddedFamily>(*family, own == nullptr, text, wrapped ? json : Json(),
                                      prefix, std::filesystem::absolute(file).parent_path()));
    visit_decoder(config, [&](auto& typed) { typed.added = handle; });
    parts_of(config);  // A field that only the parts read is refused now too.
  }
  return config;
}

/// The fields that hold a member of `config` just as it is.
inline Json plain_fields(const ModelConfig& config) {
  Json json;
  const auto put = [&](const char* key, const auto& field) { json[key] = field; };
  if (const auto* gpt2 = std::get_if<GPT2Config>(&config)) {
    for_each_gpt2_field(*gpt2, put);
  } else {
    for_each_decoder_field(std::get<LlamaConfig>(config), put);
  }
  return json;
}

inline void update_for_saving(Json& json, DType dtype) {
  json["dtype"] = std::string(name_of(dtype));
  json.erase("torch_dtype");  // Its older name.
  json.erase("transformers_weights");
  json.erase("auto_map");       // The Python files that it names are not saved.
  json.erase("_name_or_path");  // A path on the machine that wrote the source.
}

LOCKSTEP_INLINE Json config_json(const ModelConfig& config, DType dtype, Json json) {
  const Family& family = family_of(config);
  const AddedFamily* const added = added_family(config);
  const auto parsed = [&] {
    return parse_config(json, "the config.json to save", {&family, added != nullptr ? 1U : 0U});
  };
  ModelConfig whole = resolved(config);
  if (added != nullptr) {
    json = added->fields;
  }
  json["model_type"] = std::string(family.model_type);
  json["architectures"] = Json::array({std::string(family.classes[0])});
  if (family.write != nullptr) {
    family.write(whole, json);
  } else {
    const Json before = plain_fields(parsed());
    const Json now = plain_fields(whole);
    for (const auto& field : now.items()) {
      if (field.value() != before[field.key()]) {
        json[field.key()] = field.value();
      }
    }
  }
  update_for_saving(json, dtype);
  if (auto* decoder = std::get_if<LlamaConfig>(&whole); decoder != nullptr && added == nullptr) {
    decoder->padding_token = padding_row(json["pad_token_id"], decoder->vocabulary);
  }
  if (parsed() != whole) {
    fail("cannot save this model as model_type ", family.model_type,
         ": its config has options that no ", family.name, " model has");
  }
  if (added == nullptr || added->wrapper.is_null()) {
    return json;
  }
  Json wrapper = added->wrapper;
  json.erase("architectures");
  wrapper["text_config"] = json;
  wrapper["tie_word_embeddings"] = std::get<LlamaConfig>(whole).tied_head;
  update_for_saving(wrapper, dtype);
  return wrapper;
}

}  // namespace detail

LOCKSTEP_INLINE ModelSizes sizes_of(const ModelConfig& config) {
  const auto* llama = std::get_if<LlamaConfig>(&config);
  const std::size_t shared_heads = llama != nullptr ? llama->key_value_heads : 0;
  return std::visit(
      [&](const auto& sizes) {
        return ModelSizes{std::string(detail::family_of(config).name),
                          sizes.vocabulary,
                          sizes.positions,
                          sizes.width,
                          sizes.layers,
                          sizes.heads,
                          shared_heads != 0 ? shared_heads : sizes.heads};
      },
      config);
}

LOCKSTEP_INLINE void set_dropout(ModelConfig& config, double rate) {
  std::visit([&](auto& typed) { typed.attention_dropout = rate; }, config);
  if (auto* gpt2 = std::get_if<GPT2Config>(&config)) {
    gpt2->embedding_dropout = gpt2->residual_dropout = rate;
  } else if (auto* bert = std::get_if<BertConfig>(&config)) {
    bert->hidden_dropout = bert->head_dropout = rate;
  }
}

namespace detail {

LOCKSTEP_INLINE std::filesystem::path config_file(const std::filesystem::path& folder) {
  std::filesystem::path file = base_folder(folder) / "config.json";
  if (!is_present(file)) {
    fail(folder.string(), " is not a model folder: ",
         is_folder(folder)    ? "it has no config.json"
         : is_present(folder) ? "it is a file"
                              : "it does not exist");
  }
  return file;
}

LOCKSTEP_INLINE ModelConfig read_config_file(const std::filesystem::path& folder,
                                             std::span<const Family> added) {
  const std::filesystem::path file = config_file(folder);
  return parse_config(read_json(file), file.string(), added);
}

LOCKSTEP_INLINE void untie_stored_head(ModelConfig& config, const SafetensorsReader& weights) {
  if (std::holds_alternative<BertConfig>(config)) {
    return;
  }
  bool& tied = visit_decoder(config, [](auto& typed) -> bool& { return typed.tied_head; });
  const PublishedForm form(config);
  const std::string own_table = body_prefix(config) + parts_of(config).names.tokens + ".weight";
  std::string head;
  std::string table;
  for (const auto& entry : weights.tensors()) {
    const std::optional<std::string> name = form(entry.first);
    head = name == "lm_head.weight" ? entry.first : head;
    table = name == own_table ? entry.first : table;
  }
  if (!tied || weights.find(head) == nullptr || weights.find(table) == nullptr ||
      weights.at(head).shape != weights.at(table).shape) {
    return;
  }
  for_each_window({0, weights.at(head).count}, std::size_t{1} << 16U, [&](Range window) {
    if (tied) {
      std::vector<std::byte> ours(window.size() * sizeof(float));
      std::vector<std::byte> theirs(ours.size());
      weights.read(head, window, DType::float32, ours);
      weights.read(table, window, DType::float32, theirs);
      tied = std::memcmp(ours.data(), theirs.data(), ours.size()) == 0;
    }
  });
}

}  // namespace detail

LOCKSTEP_INLINE ModelConfig read_config(const std::filesystem::path& folder,
                                        const std::vector<Family>& families) {
  const std::filesystem::path base = detail::base_folder(folder);
  ModelConfig config = detail::read_config_file(base, families);
  if (detail::has_weights(base)) {
    detail::untie_stored_head(config, detail::SafetensorsReader(base));
  }
  return config;
}

}  // namespace lockstep
