#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <variant>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/hugging_face/labels.hpp"
#include "lockstep/io/hugging_face/pretrained_classifier.hpp"
#include "lockstep/io/model_format.hpp"

namespace lockstep {

namespace detail {

/// Remembers its config, to be saved.
struct ConfiguredDecoderClassifier final : DecoderClassifier {
  ConfiguredDecoderClassifier(const ModelConfig& given, const std::vector<std::string>& names)
      : DecoderClassifier(parts_of(given), names), config(resolved(given)) {}

  ModelConfig config;
};

inline ModelConfig classifier_config(const Classifier& model) {
  if (const auto* bert = dynamic_cast<const BertClassifier*>(&model)) {
    return bert->config();
  }
  if (const auto* decoder = dynamic_cast<const ConfiguredDecoderClassifier*>(&model)) {
    return decoder->config;
  }
  fail("save_pretrained saves what make_classifier makes. For any other model, use save_weights");
}

inline bool is_last_layer(const std::string& name) {
  return name.starts_with("classifier.") || name.starts_with("score.");
}

/// The classifier's name for a stored tensor. The heads of pretraining have none.
inline std::optional<std::string> name_in_classifier(std::string stored,
                                                     const PublishedForm& form) {
  for (const char* head : {"cls.", "vocab_", "lm_head."}) {
    if (stored.starts_with(head)) {
      return std::nullopt;
    }
  }
  if (stored.ends_with("LayerNorm.gamma") || stored.ends_with("LayerNorm.beta")) {  // TensorFlow's.
    const char* const name = stored.ends_with("gamma") ? ".weight" : ".bias";
    stored = stored.substr(0, stored.rfind('.')) + name;
  }
  return is_last_layer(stored) || stored.starts_with("pre_classifier.") ? stored : form(stored);
}

LOCKSTEP_INLINE void load_classifier_base(const ModelFiles& files, const ModelConfig& config,
                                          Classifier& model) {
  const PublishedForm form(config);
  const bool same_labels = stored_labels(files.folder()) == model.labels();
  std::set<std::string> found;
  WeightImport weights(files.weights(), [&](const std::string& stored) {
    std::optional<std::string> name =
        is_last_layer(stored) && !same_labels ? std::nullopt : name_in_classifier(stored, form);
    found.insert(name.value_or(""));
    return name;
  });
  std::set<std::string> new_layers;
  for (const Named<Linear*>& layer : linear_layers(model)) {
    if (!same_labels && is_task_head(*layer.value) && !found.contains(layer.name + ".weight")) {
      new_layers.insert(layer.name);
    }
  }
  Module loaded;
  for (const auto& [name, parameter] : model.named_parameters()) {
    if (!new_layers.contains(name.substr(0, name.rfind('.')))) {
      ModuleAccess::add_parameter(loaded, name, parameter);
    }
  }
  weights.load_into(loaded);
}

}  // namespace detail

LOCKSTEP_INLINE std::unique_ptr<Classifier> make_classifier(const ModelConfig& config,
                                                            const std::vector<std::string>& labels,
                                                            DType dtype) {
  std::unique_ptr<Classifier> model;
  if (const auto* bert = std::get_if<BertConfig>(&config)) {
    model = std::make_unique<BertClassifier>(*bert, labels);
  } else {
    model = std::make_unique<detail::ConfiguredDecoderClassifier>(config, labels);
  }
  model->to(dtype);
  return model;
}

LOCKSTEP_INLINE void save_pretrained(const std::filesystem::path& folder, const Classifier& model,
                                     const std::filesystem::path& source, detail::Where where) {
  if (detail::has_adapters(model)) {
    save_adapter(folder, model, source, where);
    return;
  }
  const detail::Caller caller(where);
  detail::save_published(folder, model, detail::classifier_config(model), source, model.labels());
}

namespace detail {

LOCKSTEP_INLINE void PretrainedFormat::save(const std::filesystem::path& folder, Module& model,
                                            const std::filesystem::path& source) {
  if (const auto* classifier = dynamic_cast<const Classifier*>(&model)) {
    save_pretrained(folder, *classifier, source);
  } else {
    save_pretrained(folder, dynamic_cast<LanguageModel&>(model), source);
  }
}

LOCKSTEP_INLINE void PretrainedFormat::reload(const std::filesystem::path& folder, Module& model) {
  if (has_adapters(model)) {
    reload_weights(folder / adapter_weights_file, model, AdapterParameters(model),
                   without_peft_prefix);
  } else if (const auto* const classifier = dynamic_cast<const Classifier*>(&model)) {
    const PublishedForm form(classifier_config(*classifier));
    reload_weights(folder, model, model,
                   [&](const std::string& stored) { return name_in_classifier(stored, form); });
  } else {
    reload_weights(folder, model, model,
                   PublishedForm(config_of(dynamic_cast<LanguageModel&>(model))));
  }
}

}  // namespace detail

}  // namespace lockstep
