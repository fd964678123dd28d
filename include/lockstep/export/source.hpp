#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/train/model_source.hpp"

namespace lockstep::detail {

/// The weights that an export writes, with any adapter merged into them. None is ever whole in
/// memory.
class ExportSource {
 public:
  explicit ExportSource(const ModelSource& source) : source_(source) {
    if (source.folder.empty() || source.weights.empty()) {
      fail("cannot export a model that has no folder of weights. Save it with save_pretrained");
    }
    const Override random(context().random, context().random);  // Building a model seeds it.
    model_ = source.build();
    const std::shared_ptr<AdapterSetup> setup = adapter_setup(*model_);
    for (const Named<Linear*>& layer : adapted_layers(*model_)) {
      adapted_.emplace(layer.name + ".weight", layer.value);
    }
    for (const Named<Parameter>& entry : model_->named_parameters()) {
      if (setup && !setup->base.contains(entry.value)) {
        continue;
      }
      tensors_.push_back({entry.name, DType::float32, entry.value.shape()});
      parameters_.emplace(entry.name, entry.value);
    }
    for (const auto& entry : adapted_) {
      if (!parameters_.contains(entry.first)) {
        fail("cannot merge the adapter of ", entry.first, ": that weight is tied to another");
      }
    }
  }

  const std::filesystem::path& folder() const { return source_.folder; }
  const ModelConfig& config() const { return source_.config; }
  /// The model's parameters. A tied one appears once.
  const std::vector<TensorSpec>& tensors() const { return tensors_; }

  /// The 16-bit type that the folder holds all its matrices in, or else float32. A small
  /// adapter would be rounded away in 16 bits.
  DType stored_type() const {
    if (source_.checkpoint || !adapted_.empty()) {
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
    if (const auto found = adapted_.find(name); found != adapted_.end()) {
      merge(found->second->operands(), elements, values);
    }
    return values;
  }

 private:
  static void merge(const LinearOperands& layer, Range elements, std::vector<float>& values) {
    const LowRank& adapter = layer.adapter;
    const float* const a = detail::read<float>(adapter.a);
    const float* const b = detail::read<float>(adapter.b);
    const std::size_t rank = adapter.rank();
    const std::size_t inputs = adapter.in();
    const std::size_t columns = layer.weight.size(1);
    const bool out_in = layer.layout == WeightLayout::out_in;
    for (std::size_t at = elements.begin; at < elements.end; ++at) {
      const std::size_t out = out_in ? at / columns : at % columns;
      const std::size_t in = out_in ? at % columns : at / columns;
      double sum = 0;
      for (std::size_t k = 0; k < rank; ++k) {
        sum += double{b[out * rank + k]} * a[k * inputs + in];
      }
      values[at - elements.begin] += static_cast<float>(adapter.scale * sum);
    }
  }

  const ModelSource& source_;
  std::unique_ptr<LanguageModel> model_;
  std::vector<TensorSpec> tensors_;
  std::map<std::string, Parameter> parameters_;
  std::map<std::string, const Linear*> adapted_;  // By the name of the weight.
};

}  // namespace lockstep::detail
