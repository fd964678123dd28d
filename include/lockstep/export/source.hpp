#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/train/model_source.hpp"

namespace lockstep::detail {

/// The weights that an export writes. None is ever whole in memory.
class ExportSource {
 public:
  explicit ExportSource(const ModelSource& source) : source_(source) {
    if (source.folder.empty() || source.weights.empty()) {
      fail("cannot export a model that has no folder of weights. Save it with save_pretrained");
    }
    const Override random(context().random, context().random);  // Building a model seeds it.
    model_ = source.build();
    for (const Named<Parameter>& entry : model_->named_parameters()) {
      tensors_.push_back({entry.name, DType::float32, entry.value.shape()});
      parameters_.emplace(entry.name, entry.value);
    }
  }

  const std::filesystem::path& folder() const { return source_.folder; }
  const ModelConfig& config() const { return source_.config; }
  /// The model's parameters. A tied one appears once.
  const std::vector<TensorSpec>& tensors() const { return tensors_; }

  /// The 16-bit type that the folder holds all its matrices in, or else float32.
  DType stored_type() const {
    if (source_.checkpoint) {
      return DType::float32;
    }
    const SafetensorsReader reader(source_.weights);
    for (const DType narrow : {DType::bfloat16, DType::float16}) {
      bool all = true;
      for (const auto& entry : reader.tensors()) {
        all = all && (entry.second.shape.size() != 2 || entry.second.dtype == narrow);
      }
      if (all) {
        return narrow;
      }
    }
    return DType::float32;
  }

  /// These elements of the flattened parameter. Every value of every export comes from here.
  std::vector<float> read(const std::string& name, Range elements) const {
    std::vector<float> values(elements.size());
    state_of(parameters_.at(name)).source.fill(elements, DType::float32, values.data());
    return values;
  }

 private:
  const ModelSource& source_;
  std::unique_ptr<LanguageModel> model_;
  std::vector<TensorSpec> tensors_;
  std::map<std::string, Parameter> parameters_;
};

}  // namespace lockstep::detail
