#pragma once

// Classifiers, to and from folders that AutoModelForSequenceClassification or PEFT loads.

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/io/hugging_face/pretrained.hpp"
#include "lockstep/models/bert.hpp"

namespace lockstep {

/// A classifier of any family, with initial weights, which take no memory until they are used.
std::unique_ptr<Classifier> make_classifier(const ModelConfig& config,
                                            const std::vector<std::string>& labels,
                                            DType dtype = DType::float32);

/// As for a language model. The labels are saved as id2label, and adapters with the whole head.
void save_pretrained(const std::filesystem::path& folder, const Classifier& model,
                     const std::filesystem::path& source = {}, detail::Where where = {});

namespace detail {

/// Gives `model` the body in `files`, which may be a language model's. It takes the last layer too
/// if that has the same labels. It takes no notice of an adapter beside the weights.
void load_classifier_base(const ModelFiles& files, const ModelConfig& config, Classifier& model);

}  // namespace detail

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/pretrained_classifier.ipp"
#endif
