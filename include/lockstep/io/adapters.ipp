#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/adapters.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/io/hugging_face/hub_cache.hpp"
#include "lockstep/io/hugging_face/labels.hpp"
#include "lockstep/io/hugging_face/model_config.hpp"
#include "lockstep/models/classifier.hpp"
#include "lockstep/nn/expert_matrix.hpp"

namespace lockstep {

namespace detail {

inline std::string doubt_of_base(const AdapterOptions& options) {
  return options.base.empty() ? "" : concat(". Check that its base is ", excerpt(options.base));
}

inline bool is_target(const AdapterOptions& options, const std::string& layer) {
  return std::any_of(options.targets.begin(), options.targets.end(),
                     [&](const std::string& end) { return ends_with_part(layer, end); });
}

LOCKSTEP_INLINE void attach_stored(Module& model, const std::filesystem::path& folder,
                                   const std::set<std::string>& stored, const std::string& file) {
  const AdapterOptions options = read_adapter_config(folder);
  std::vector<Named<Linear*>> layers = linear_layers(model);
  std::erase_if(layers, [&](const Named<Linear*>& layer) {
    if (is_in_expert(*layer.value)) {  // A checkpoint has each expert's, and PEFT a stack of them.
      const std::string list = list_of_expert(layer.name);
      return !stored.contains(list + ".lora_A.weight") &&
             !stored.contains(list + ".0.down_proj.lora_A.weight");
    }
    return !stored.contains(layer.name + (layer.name.empty() ? "" : ".") + "lora_A.weight");
  });
  if (layers.empty()) {
    fail(file, " has no adapter for any linear layer of this model",
         stored.empty() ? "" : ". Its first tensor is " + excerpt(*stored.begin()),
         doubt_of_base(options));
  }
  for (const Named<Linear*>& layer : layers) {
    if (!options.targets.empty() && !is_in_expert(*layer.value) &&
        !is_target(options, layer.name)) {
      fail(file, " has an adapter for ", layer.name, ", which target_modules does not list");
    }
  }
  attach_adapters(model, layers, options);
  add_token_rows(model, read_token_lists(folder));
}

/// With an adapter on the head, PEFT also saves the head's base weight, as `stored`. It is not
/// loaded, so it must equal the model's. A weight that is not yet initialised, as in a dry run, is
/// not compared.
inline void require_same_weight(const SafetensorsReader& reader, const std::string& stored,
                                const Parameter& weight) {
  bool same = reader.at(stored).shape == weight.shape();
  if (same && (Access::values(weight).storage || state_of(weight).source.loader)) {
    const std::size_t width = size_of(weight.dtype());
    for_each_window({0, weight.numel()}, file_window_bytes / width, [&](Range window) {
      std::vector<std::byte> ours(window.size() * width);
      std::vector<std::byte> theirs(ours.size());
      assemble_elements(weight, window, ours.data());
      reader.read(stored, window, weight.dtype(), theirs);
      same = same && std::memcmp(ours.data(), theirs.data(), ours.size()) == 0;
    });
  }
  if (!same) {
    fail(reader.name(), " has its own ", stored, ", which differs from the base's. Adapters that ",
         "change the base are not supported: merge this one with PEFT's merge_and_unload");
  }
}

/// Throws if a targeted layer has no adapter, as when the base has more layers than the original.
inline void require_every_target(const std::filesystem::path& folder, const Module& model,
                                 const AdapterOptions& options) {
  const Json json = read_json(folder / adapter_config_file);
  if (!member(json, "layers_to_transform").is_null() || !member(json, "exclude_modules").empty()) {
    return;
  }
  for (const Named<Linear*>& layer : linear_layers(model)) {
    if (is_target(options, layer.name) && !is_in_expert(*layer.value) &&
        !AdapterAccess::setup(*layer.value)) {
      fail((folder / adapter_weights_file).string(), " has no adapter for ", layer.name,
           ", which target_modules lists", doubt_of_base(options));
    }
  }
}

LOCKSTEP_INLINE std::shared_ptr<const SafetensorsReader> open_adapter_weights(
    const std::filesystem::path& folder) {
  const std::filesystem::path file = folder / adapter_weights_file;
  if (!is_present(file) && is_present(folder / "adapter_model.bin")) {
    fail(folder.string(), " has no ", adapter_weights_file,
         ". To convert its adapter_model.bin, load it in PEFT and save it again");
  }
  return std::make_shared<const SafetensorsReader>(file);
}

LOCKSTEP_INLINE void load_stored_adapter(const std::filesystem::path& folder,
                                         const std::shared_ptr<const SafetensorsReader>& weights,
                                         Module& model) {
  const AdapterOptions options = read_adapter_config(folder);
  const SafetensorsReader& reader = *weights;
  std::set<std::string> copies;
  for (const Named<Linear*>& layer : linear_layers(model)) {
    if (const std::string copy = concat(peft_prefix, layer.name, ".base_layer.weight");
        reader.find(copy) != nullptr) {
      require_same_weight(reader, copy, layer.value->weight);
      copies.insert(copy);
    }
  }
  // PEFT may have adapted a wrapped model's text class alone, or its wrapper in transformers 4.
  const bool wrapped = model.named_parameters().front().name.starts_with(wrapped_body);
  const auto in_model = [wrapped](const std::string& stored) {
    std::string name = without_peft_prefix(stored);
    const bool elsewhere =
        name.starts_with("model.layers.") || name.starts_with("language_model.model.layers.");
    return wrapped && elsewhere ? name.replace(0, name.find(".layers."), wrapped_body) : name;
  };
  std::set<std::string> head;
  for (const Named<Parameter>& entry : AdapterParameters(model).named_parameters()) {
    head.insert(entry.name);
  }
  std::set<std::string> names;
  for (const auto& entry : reader.tensors()) {
    const std::string& name = entry.first;
    if (!name.ends_with("lora_A.weight") && !name.ends_with("lora_B.weight") &&
        !name.ends_with(token_rows_name) && !copies.contains(name) &&
        !head.contains(in_model(name))) {
      fail(reader.name(), " has the unexpected tensor ", excerpt(name),
           ". Adapters on embeddings, ",
           "and those that bring whole weights, as for added tokens, are not supported. ",
           merge_advice);
    }
    names.insert(in_model(name));
  }
  attach_stored(model, folder, names, reader.name());
  require_every_target(folder, model, options);
  AdapterParameters adapters(model);
  try {
    WeightImport(weights, [&](const std::string& stored) {
      return copies.contains(stored) ? std::nullopt : std::optional(in_model(stored));
    }).load_into(adapters);
  } catch (const Error& error) {
    fail(error.what(), doubt_of_base(options));
  }
}

LOCKSTEP_INLINE void set_base_files(const Module& model, std::shared_ptr<const ModelFiles> files) {
  AdapterSetup& setup = *adapter_setup(model);
  setup.options.base.clear();
  setup.files = std::move(files);
}

LOCKSTEP_INLINE void stage_companions(OutputFolder& out, const std::filesystem::path& source) {
  constexpr const char* settings = "generation_config.json";
  out.copy_companions(source);
  if (is_adapter_folder(source) && !is_present(source / settings)) {
    if (const auto base = find_base(source); base && is_present(*base / settings)) {
      const File file = open_regular(*base / settings);
      out.write(settings, read_head(file, file.size()));
    }
  }
}

/// Throws if an adapter's folder would leave out something that `model` has learned.
inline void require_only_adapters(const Module& model) {
  const std::vector<Named<Linear*>> layers = adapted_layers(model);
  for (const Named<Linear*>& layer : layers) {
    if (AdapterAccess::setup(*layer.value) != AdapterAccess::setup(*layers.front().value)) {
      fail("an adapter's folder holds one set of adapters, but those of ", layers.front().name,
           " and ", layer.name, " were added apart. Save each module's in a folder of its own");
    }
  }
  std::set<const ParameterState*> adapters;
  for (const Parameter& parameter : AdapterParameters(model).parameters()) {
    adapters.insert(&state_of(parameter));
  }
  for (const Parameter& parameter : model.parameters()) {
    if (!layers.empty() && !parameter.frozen() && !adapters.contains(&state_of(parameter))) {
      fail("an adapter's folder has no place for ", parameter.name(),
           ", which is trained too. Save the whole model with save_weights");
    }
  }
}

/// The folder of the adapters' base model, or an empty path if it is unknown.
inline std::filesystem::path folder_under(const AdapterSetup& setup,
                                          const std::filesystem::path& source) {
  const std::string& name = setup.options.base;
  if (setup.files) {
    return setup.files->folder();
  }
  if (name.empty()) {
    return !source.empty() && has_weights(source) ? source : "";
  }
  const bool is_path = is_folder(name) || std::filesystem::path(name).is_absolute();
  return is_path ? std::filesystem::path(name) : find_in_hub_cache(name).value_or("");
}

/// What an adapter in `folder` is to record of its `base`.
inline BaseRecord record_base(AdapterSetup& setup, const std::filesystem::path& base,
                              const std::filesystem::path& folder) {
  BaseRecord record = base.empty() ? BaseRecord{} : BaseRecord::naming(base, folder);
  if (const std::filesystem::path given = setup.options.base;
      !given.empty() && given.is_relative()) {
    record.name = given;
  }
  if (setup.files) {
    record.hash = setup.files->hash();
  } else if (!base.empty() && is_whole_model(base)) {
    record.hash = ModelFiles(base).hash();
  }
  record.type = setup.base.rounded_to();
  return record;
}

LOCKSTEP_INLINE void stage_adapter_config(OutputFolder& out, const std::filesystem::path& folder,
                                          const Module& model,
                                          const std::filesystem::path& source) {
  const std::vector<Named<Linear*>> layers = adapted_layers(model);
  if (layers.empty()) {
    fail("this model has no adapters to save. Give it some with add_adapters");
  }
  AdapterSetup& setup = *AdapterAccess::setup(*layers.front().value);
  const AdapterOptions& options = setup.options;
  const std::filesystem::path base = folder_under(setup, source);
  std::vector<std::filesystem::path> displaced;
  for (const std::string& name : model_files(folder)) {
    displaced.push_back(folder / name);
  }
  if (!base.empty()) {
    protect_inputs({.models = {base}}, displaced);
  }
  if (!source.empty()) {
    stage_companions(out, source);
  }
  const double alpha = options.alpha_or_default();
  const bool is_whole = alpha == std::floor(alpha) && alpha < 1e15;
  const bool predicts_tokens = dynamic_cast<const LanguageModel*>(&model) != nullptr;
  Json json{{"peft_type", "LORA"},
            {"task_type", predicts_tokens ? Json("CAUSAL_LM") : Json()},
            {"r", options.rank},
            {"lora_alpha", is_whole ? Json(static_cast<std::int64_t>(alpha)) : Json(alpha)},
            {"use_rslora", options.rank_stabilized},
            {"lora_dropout", options.dropout},
            {"bias", "none"},
            {"fan_in_fan_out", layers.front().value->operands().layout == WeightLayout::in_out},
            {"target_modules", target_modules(model)},
            {"inference_mode", true}};
  describe_expert_targets(model, json);
  if (layers.front().name.starts_with(
          wrapped_body)) {  // The vision model has layers of those names.
    std::string ends;
    for (const std::string& end : target_modules(model)) {
      ends += (ends.empty() ? "" : "|") + end;
    }
    json["target_modules"] = concat(R"((?=model\.language_model|lm_head)(.*\.)?()", ends, ")");
  }
  if (!setup.rows.empty()) {
    json["trainable_token_indices"] = token_lists_json(model);
  }
  if (const auto* classifier = dynamic_cast<const Classifier*>(&model)) {
    json["task_type"] = "SEQ_CLS";
    for (const Named<Linear*>& layer : linear_layers(model)) {
      if (is_task_head(*layer.value)) {
        json["modules_to_save"].push_back(layer.name);
      }
    }
    write_labels(classifier->labels(), json["auto_mapping"]["lockstep"]);
  }
  record_base(setup, base, folder).write(json);
  out.write(adapter_config_file, json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

}  // namespace detail

LOCKSTEP_INLINE void load_adapter(const std::filesystem::path& folder, Module& model) {
  const std::optional<std::filesystem::path> base = detail::find_unchanged_base(folder);
  detail::load_stored_adapter(folder, detail::open_adapter_weights(folder), model);
  if (base) {
    detail::set_base_files(model, std::make_shared<const detail::ModelFiles>(*base));
  }
}

LOCKSTEP_INLINE void save_adapter(const std::filesystem::path& folder, const Module& model,
                                  const std::filesystem::path& source, detail::Where where) {
  using namespace detail;
  const Caller caller(where);
  require_only_adapters(model);
  const CollectiveIo io(model, "save_adapter");
  std::vector<Exported> tensors = exported_tensors(AdapterParameters(model));
  if (any_where(adapted_layers(model),
                [](const auto& layer) { return is_in_expert(*layer.value); })) {
    tensors = stack_experts(tensors);
  }
  for (Exported& tensor : tensors) {
    tensor.spec.name.insert(0, peft_prefix);
  }
  std::optional<OutputFolder> out;
  std::filesystem::path weights;  // Only rank 0 needs it.
  io.first([&] {
    stage_adapter_config(out.emplace(folder), folder, model, source);
    weights = *out / adapter_weights_file;
  });
  export_tensors(weights, tensors, io);
  io.first([&] {
    out->commit();
    out.reset();
  });
}

}  // namespace lockstep
