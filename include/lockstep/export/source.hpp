#pragma once

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/train/model_source.hpp"

namespace lockstep::detail {

/// The weights that an export writes, with any adapter merged into them. None is ever whole in
/// memory.
class ExportSource {
 public:
  explicit ExportSource(const ModelSource& source, std::optional<BaseType> base_type = {})
      : source_(source) {
    if (source.folder.empty() || source.weights.empty()) {
      fail("cannot export a model that has no folder of weights. Save it with save_pretrained");
    }
    const Override random(context().random, context().random);  // Building a model seeds it.
    model_ = source.build({.freeze = {"*"}, .base_type = base_type});
    const std::shared_ptr<AdapterSetup> setup = adapter_setup(*model_);
    for (const Named<Linear*>& layer : adapted_layers(*model_)) {
      adapted_.emplace(layer.name + ".weight", layer.value);
    }
    rows_ = setup ? setup->rows : std::vector<TokenRows>();
    for (const Named<Parameter>& entry : model_->named_parameters()) {
      if (setup && !setup->base.contains(entry.value)) {
        continue;
      }
      tensors_.push_back({entry.name, DType::float32, entry.value.shape()});
      parameters_.emplace(entry.name, entry.value);
    }
    for (const auto& entry : adapted_) {
      if (!parameters_.contains(entry.first)) {
        fail("cannot merge the adapter of ", entry.first,
             ": that weight is tied to another. Use the adapter unmerged, or train one that leaves "
             "this layer out");
      }
    }
  }

  const std::filesystem::path& folder() const { return source_.folder; }
  const Module& model() const { return *model_; }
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
        all = all && (!entry.second.holds_matrices() || entry.second.dtype == narrow);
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
    const Parameter& parameter = parameters_.at(name);
    assemble_elements(parameter, elements, values.data());
    for (const TokenRows& rows : rows_) {
      if (rows.table.is(parameter)) {
        merge(rows, elements, values);
      }
    }
    if (const auto found = adapted_.find(name); found != adapted_.end()) {
      merge(found->second->operands(), elements, values);
    }
    return values;
  }

 private:
  static void merge(const TokenRows& rows, Range elements, std::vector<float>& values) {
    const std::size_t width = rows.table.size(1);
    for (std::size_t row = 0; row < rows.ids.size(); ++row) {
      const auto id = static_cast<std::size_t>(rows.ids[row]);
      const Range whole{id * width, (id + 1) * width};
      if (const Range columns = within(elements, whole); !columns.empty()) {
        std::copy_n(detail::read<float>(rows.values) + row * width + columns.begin, columns.size(),
                    values.data() + within(whole, elements).begin);
      }
    }
  }

  /// A stored row gains a sum of the rows of one factor: of A, or for [in, out] of B transposed.
  static void merge(const LinearOperands& layer, Range elements, std::vector<float>& values) {
    const LowRank& adapter = layer.adapter;
    const float* const a = detail::read<float>(adapter.a);
    const float* const b = detail::read<float>(adapter.b);
    const std::size_t rank = adapter.rank();
    const std::size_t length = layer.weight.size(1);
    const bool out_in = layer.layout == WeightLayout::out_in;
    const std::size_t stride = out_in ? 1 : rank;
    std::vector<double> sums;
    for (std::size_t row = elements.begin / length; row * length < elements.end; ++row) {
      const Range whole{row * length, (row + 1) * length};
      const Range columns = within(elements, whole);
      sums.assign(columns.size(), 0);
      for (std::size_t k = 0; k < rank; ++k) {
        const double factor = out_in ? b[row * rank + k] : a[k * adapter.in() + row];
        const float* const terms = (out_in ? a + k * length : b + k) + columns.begin * stride;
        for (std::size_t at = 0; at < sums.size(); ++at) {
          sums[at] += factor * terms[at * stride];  // The product of two floats is exact.
        }
      }
      float* const to = values.data() + within(whole, elements).begin;
      for (std::size_t at = 0; at < sums.size(); ++at) {
        to[at] += static_cast<float>(adapter.scale * sums[at]);
      }
    }
  }

  const ModelSource& source_;
  std::unique_ptr<LanguageModel> model_;
  std::vector<TensorSpec> tensors_;
  std::map<std::string, Parameter> parameters_;
  std::map<std::string, const Linear*> adapted_;  // By the name of the weight.
  std::vector<TokenRows> rows_;
};

}  // namespace lockstep::detail
