#pragma once

// A classifier's labels, in config.json or in adapter_config.json.

#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/io/hugging_face/family.hpp"

namespace lockstep::detail {

/// Such as "LlamaForSequenceClassification".
std::string classifier_class(const Family& family, bool wrapped = false);

/// The labels of the model or the adapter in `folder`, by id. None, unless it is a classifier.
std::vector<std::string> stored_labels(const std::filesystem::path& folder);

/// Sets id2label and label2id.
void write_labels(const std::vector<std::string>& labels, Json& json);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/labels.ipp"
#endif
