#pragma once

#include <algorithm>
#include <functional>
#include <span>
#include <string_view>

#include "lockstep/comm/call.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/io/checkpoint/folder.hpp"
#include "lockstep/io/checkpoint/parts.hpp"
#include "lockstep/io/checksum.hpp"
#include "lockstep/io/hugging_face/pretrained.hpp"
#include "lockstep/kernels/convert.hpp"
#include "lockstep/train/checkpoint_weights.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE CheckpointWeights::CheckpointWeights(const std::filesystem::path& checkpoint)
    : name_(checkpoint.string()) {
  const Manifest manifest = read_manifest(checkpoint);
  for (std::size_t part = 0; part < manifest.parts.size(); ++part) {
    files_.push_back(open_part(part_path(checkpoint, part), manifest.parts[part]));
    checksums_ += manifest.parts[part].checksum;
  }
  for (std::size_t part = 0; part < manifest.parts.size(); ++part) {
    if (checksum_of(files_[part]) != manifest.parts[part].checksum) {
      fail(files_[part].name(), " is corrupt: it does not match its checksum");
    }
  }
  std::vector<std::size_t> offsets(files_.size());
  for (const SavedArray& saved : manifest.arrays) {
    Array& array = arrays_[saved.name] = {saved.dtype, saved.shape, {}};
    Range elements;
    for (const SavedArray::Run& run : saved.runs) {
      elements = {elements.end, elements.end + run.count};
      array.runs.push_back({elements, run.part, offsets[run.part]});
      offsets[run.part] += run.count * size_of(saved.dtype);
    }
  }
}

LOCKSTEP_INLINE std::set<std::string> CheckpointWeights::parameter_names() const {
  constexpr std::string_view prefix = "parameter/";
  std::set<std::string> names;
  for (const auto& entry : arrays_) {
    if (entry.first.starts_with(prefix)) {
      names.insert(entry.first.substr(prefix.size()));
    }
  }
  return names;
}

LOCKSTEP_INLINE void CheckpointWeights::load_into(const Module& model) const {
  for (const Named<Parameter>& entry : model.named_parameters()) {
    const auto found = arrays_.find("parameter/" + entry.name);
    if (found == arrays_.end() || found->second.shape != entry.value.shape()) {
      fail(name_, " is of another model: it has no ", entry.name, " of shape ",
           describe(entry.value.shape()));
    }
    load_lazily(
        entry.value,
        [self = shared_from_this(), array = &found->second](Range range, DType dtype, void* out) {
          self->read(*array, range, dtype, static_cast<std::byte*>(out));
        },
        hash_text(checksums_));
  }
}

LOCKSTEP_INLINE void CheckpointWeights::load_into(const Module& model,
                                                  const ModelConfig& config) const {
  std::size_t slices = 1;
  for (const auto& stored : arrays_) {
    slices = std::max(slices, slices_named(stored.first));
  }
  if (slices == 1) {
    load_into(model);
    return;
  }
  // A second model, split as the run's was, knows where each slice belongs. It takes no memory.
  const Override same_counters(context().random, context().random);
  const std::unique_ptr<LanguageModel> split =
      make_model(config, model.parameters().front().dtype());
  split->split(TensorParallel(slices));
  load_into(*split);
  std::map<std::string, Exported> joined;
  for (const Exported& tensor : exported_tensors(*split)) {
    joined.emplace(tensor.spec.name, tensor);
  }
  for (const Named<Parameter>& entry : model.named_parameters()) {
    load_lazily(entry.value, std::bind_front(read_joined, joined.at(entry.name)),
                hash_text(checksums_));
  }
}

LOCKSTEP_INLINE void CheckpointWeights::read_joined(const Exported& tensor, Range wanted,
                                                    DType dtype, void* out) {
  const std::size_t width = size_of(tensor.spec.dtype);
  std::vector<std::byte> values;
  for_each_window(wanted, file_window_bytes / width, [&](Range window) {
    values.resize(window.size() * width);
    tensor.fill(window, values.data());
    convert(values.data(), tensor.spec.dtype, element_at(out, window.begin - wanted.begin, dtype),
            dtype, window.size());
  });
}

LOCKSTEP_INLINE void CheckpointWeights::read(const Array& array, Range wanted, DType dtype,
                                             std::byte* out) const {
  const std::size_t width = size_of(array.dtype);
  std::vector<std::byte> stored;
  for (const Run& run : array.runs) {
    for_each_window(within(wanted, run.elements), file_window_bytes / width, [&](Range window) {
      stored.resize(window.size() * width);
      files_[run.part].read(run.offset + window.begin * width, stored);
      const std::size_t place = run.elements.begin + window.begin - wanted.begin;
      convert(stored.data(), array.dtype, out + place * size_of(dtype), dtype, window.size());
    });
  }
}

}  // namespace lockstep::detail
