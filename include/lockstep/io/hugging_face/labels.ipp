#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>
#include <string_view>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/io/hugging_face/labels.hpp"

namespace lockstep::detail {

inline constexpr std::string_view classifier_suffix = "ForSequenceClassification";

LOCKSTEP_INLINE std::string classifier_class(const Family& family, bool wrapped) {
  if (const std::string_view name = family.files.wrapper_class; wrapped) {
    return concat(name.substr(0, name.rfind("For")), classifier_suffix);
  }
  std::string_view stem = family.name;
  for (const std::string_view name : family.classes) {
    stem = name.ends_with("Model") ? name.substr(0, name.rfind("Model")) : stem;
  }
  return concat(stem, classifier_suffix);
}

inline std::vector<std::string> read_id2label(const ConfigFields& fields) {
  std::vector<std::string> labels;
  while (labels.size() < fields["id2label"].size()) {
    const Json& label = member(fields["id2label"], std::to_string(labels.size()).c_str());
    if (!label.is_string() && !label.is_number_integer()) {
      fields.refuse("id2label", "it must give a name to each id from 0");
    }
    labels.push_back(label.is_string() ? label.get<std::string>() : label.dump());
  }
  if (labels.size() == 1) {
    fields.refuse("id2label", "a model with one output is for regression, which is not supported");
  }
  return labels;
}

LOCKSTEP_INLINE std::vector<std::string> stored_labels(const std::filesystem::path& folder) {
  const bool adapter = is_adapter_folder(folder);
  const std::filesystem::path file = folder / (adapter ? adapter_config_file : "config.json");
  const Json json = read_json(file);
  const ConfigFields fields(json, file.string() + ": ");
  if (adapter) {
    return read_id2label(fields.inside("auto_mapping").inside("lockstep"));
  }
  const Json& classes = fields["architectures"];
  if (!classes.is_array() || classes.empty() || !classes[0].is_string() ||
      !classes[0].get<std::string>().ends_with(classifier_suffix)) {
    return {};
  }
  fields.require("problem_type", {"single_label_classification"},
                 "only one label for each text is supported");
  std::vector<std::string> labels = read_id2label(fields);
  if (labels.empty()) {  // transformers leaves out its default.
    labels = {"LABEL_0", "LABEL_1"};
  }
  fields.require("num_labels", {labels.size()}, concat("id2label has ", labels.size(), " labels"));
  return labels;
}

LOCKSTEP_INLINE void write_labels(const std::vector<std::string>& labels, Json& json) {
  json["id2label"] = json["label2id"] = Json::object();
  for (std::size_t id = 0; id < labels.size(); ++id) {
    json["id2label"][std::to_string(id)] = labels[id];
    json["label2id"][labels[id]] = id;
  }
}

}  // namespace lockstep::detail
