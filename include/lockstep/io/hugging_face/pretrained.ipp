#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/io/hugging_face/labels.hpp"
#include "lockstep/io/hugging_face/pretrained.hpp"
#include "lockstep/io/hugging_face/pretrained_classifier.hpp"
#include "lockstep/io/model_format.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE ModelConfig config_of(const LanguageModel& model) {
  if (const auto* gpt2 = dynamic_cast<const GPT2*>(&model)) {
    return gpt2->config();
  }
  if (const auto* llama = dynamic_cast<const Llama*>(&model)) {
    return llama->config();
  }
  fail(
      "save_pretrained saves a GPT2, a Llama or a model of a Family. For any other model, use "
      "save_weights");
}

LOCKSTEP_INLINE void stage_config(OutputFolder& out, const ModelConfig& config, DType dtype,
                                  const std::filesystem::path& source,
                                  const std::vector<std::string>& labels) {
  // Left out, these would default to ids of some other vocabulary.
  Json json{{"bos_token_id", nullptr}, {"eos_token_id", nullptr}, {"pad_token_id", nullptr}};
  if (!source.empty()) {
    json = read_json(config_file(source));
    if (const Family& family = family_of(config);
        member(json, "model_type") != std::string(family.model_type) &&
        member(json, "model_type") != std::string(family.files.wrapper_type)) {
      fail((source / "config.json").string(), " is of another architecture than the model to save");
    }
    stage_companions(out, source);
  }
  json = config_json(config, dtype, json);
  if (!labels.empty()) {
    json["architectures"] = Json::array(
        {classifier_class(family_of(config), body_prefix(config).starts_with(wrapped_body))});
    json["problem_type"] = "single_label_classification";
    json.erase("num_labels");
    write_labels(labels, json);
  }
  out.write("config.json", json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

LOCKSTEP_INLINE void save_published(const std::filesystem::path& folder, const Module& model,
                                    const ModelConfig& config, const std::filesystem::path& source,
                                    const std::vector<std::string>& labels) {
  const PublishedForm form(config);
  save_model_folder(
      folder, form.arranged(exported_tensors(model)), CollectiveIo(model, "save_pretrained"),
      [&](OutputFolder& out) {
        stage_config(out, config, model.parameters().front().dtype(), source, labels);
      },
      [&](std::vector<TensorSpec>& specs) { return form.restore(specs, source); });
}

}  // namespace detail

LOCKSTEP_INLINE std::unique_ptr<LanguageModel> make_model(const ModelConfig& config, DType dtype) {
  std::unique_ptr<LanguageModel> model;
  if (std::holds_alternative<GPT2Config>(config)) {
    model = std::make_unique<GPT2>(std::get<GPT2Config>(config));
  } else if (std::holds_alternative<LlamaConfig>(config)) {
    model = std::make_unique<Llama>(std::get<LlamaConfig>(config));
  } else {
    detail::fail(
        "a BERT model is an encoder, so it can only be a classifier, and not a language model");
  }
  model->to(dtype);
  return model;
}

namespace detail {

LOCKSTEP_INLINE std::unique_ptr<LanguageModel> load_base(const ModelFiles& files,
                                                         const ModelConfig& config, DType dtype) {
  if (files.weights()->find("score.weight") != nullptr) {
    fail(files.folder().string(), " holds a classifier, and not a language model");
  }
  WeightImport weights(files.weights(), PublishedForm(config));
  std::unique_ptr<LanguageModel> model = make_model(config, dtype);
  weights.load_into(*model);
  return model;
}

}  // namespace detail

LOCKSTEP_INLINE std::unique_ptr<LanguageModel> load_pretrained(const std::filesystem::path& folder,
                                                               const ModelConfig& config,
                                                               DType dtype) {
  const auto files = std::make_shared<const detail::ModelFiles>(detail::base_folder(folder));
  std::unique_ptr<LanguageModel> model = detail::load_base(*files, config, dtype);
  if (detail::is_adapter_folder(folder)) {
    const detail::BaseRecord record = detail::BaseRecord::read(folder);
    record.require(*files, folder);
    detail::load_stored_adapter(folder, detail::open_adapter_weights(folder), *model);
    detail::set_base_files(*model, files);
    quantize_frozen(*model, record.type);
  }
  return model;
}

LOCKSTEP_INLINE std::unique_ptr<LanguageModel> load_pretrained(const std::filesystem::path& folder,
                                                               DType dtype) {
  return load_pretrained(folder, read_config(folder), dtype);
}

LOCKSTEP_INLINE void save_config(const std::filesystem::path& folder, const ModelConfig& config,
                                 DType dtype, const std::filesystem::path& source) {
  OutputFolder out(folder);
  detail::stage_config(out, config, dtype, source);
  out.commit();
}

LOCKSTEP_INLINE void save_pretrained(const std::filesystem::path& folder,
                                     const LanguageModel& model,
                                     const std::filesystem::path& source, detail::Where where) {
  if (detail::has_adapters(model)) {
    save_adapter(folder, model, source, where);
    return;
  }
  const detail::Caller caller(where);
  detail::save_published(folder, model, detail::config_of(model), source);
}

}  // namespace lockstep
