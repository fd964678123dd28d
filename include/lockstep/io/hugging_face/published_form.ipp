#pragma once

#include <algorithm>
#include <memory>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/io/hugging_face/published_form.hpp"

namespace lockstep::detail {

inline std::string with_ending(std::string name, std::string_view from, std::string_view to) {
  return !from.empty() && name.ends_with(from)
             ? name.replace(name.size() - from.size(), from.size(), to)
             : name;
}

LOCKSTEP_INLINE PublishedForm::PublishedForm(const ModelConfig& config)
    : config_(config), files_(family_of(config).files), body_(body_prefix(config)) {}

LOCKSTEP_INLINE std::optional<std::string> PublishedForm::operator()(
    const std::string& stored) const {
  for (const char* table :
       {".attn.bias", ".attn.masked_bias", "rotary_emb.inv_freq", "embeddings.position_ids"}) {
    if (stored.ends_with(table)) {
      return std::nullopt;
    }
  }
  if (is_carried(stored)) {
    return std::nullopt;
  }
  std::string name = stored;
  for (const auto& [published, own] : files_.endings) {
    name = with_ending(name, published, own);
  }
  // These are a wrapped model's names in transformers 5 and 4, and its head's in the second.
  for (const std::string_view start :
       {"model.language_model.", "language_model.model.", "language_model."}) {
    if (!files_.wrapper_type.empty() && name.starts_with(start)) {
      name.erase(0, start.size());
    }
  }
  return name.starts_with(body_) || name.starts_with("lm_head.") ? name : body_ + name;
}

LOCKSTEP_INLINE bool PublishedForm::is_carried(const std::string& name) const {
  if (body_.starts_with(wrapped_body) && !name.starts_with(body_) &&
      !name.starts_with("language_model.") && !name.starts_with("lm_head.")) {
    return true;
  }
  return files_.is_unused != nullptr && files_.is_unused(name, config_, own_fields(config_));
}

LOCKSTEP_INLINE std::vector<Exported> PublishedForm::arranged(
    const std::vector<Exported>& tensors) const {
  return files_.stacks_experts ? stack_experts(tensors) : tensors;
}

LOCKSTEP_INLINE std::vector<Exported> PublishedForm::carried_in(
    const std::filesystem::path& source) const {
  const std::filesystem::path given = source.empty() ? wrapper_folder(config_) : source;
  if (files_.wrapper_type.empty() || given.empty()) {
    return {};
  }
  const std::filesystem::path folder = base_folder(given);
  const bool apart = is_present(folder / carried_file);
  if (!apart && !has_weights(folder)) {
    return {};
  }
  const auto reader =
      std::make_shared<const SafetensorsReader>(apart ? folder / carried_file : folder);
  std::vector<Exported> tensors;
  for (const auto& [name, tensor] : reader->tensors()) {
    if (!is_carried(name) || name.starts_with("score.")) {
      continue;
    }
    if (!tensor.dtype) {
      fail("cannot carry over ", excerpt(name), " from ", reader->name(), ": its type is ",
           tensor.type);
    }
    const auto fill = [reader, stored = &tensor, width = size_of(*tensor.dtype)](Range range,
                                                                                 std::byte* out) {
      reader->read_bytes(*stored, range.begin * width, {out, range.size() * width});
    };
    tensors.push_back({{name, *tensor.dtype, tensor.shape}, fill});
  }
  sort_for_alignment(tensors);
  return tensors;
}

LOCKSTEP_INLINE CarriedTensors PublishedForm::restore(std::vector<TensorSpec>& specs,
                                                      const std::filesystem::path& source) const {
  for (TensorSpec& spec : specs) {
    if (files_.has_outer_body && body_.starts_with(wrapped_body) &&
        !spec.name.starts_with("score.")) {
      spec.name =
          "language_model." +
          (spec.name.starts_with(body_) ? "model." + spec.name.substr(body_.size()) : spec.name);
    }
    for (const auto& [published, own] : files_.endings) {
      spec.name = with_ending(spec.name, own, published);
    }
  }
  CarriedTensors carried;
  for (const Exported& tensor : carried_in(source)) {
    const bool wider = size_of(tensor.spec.dtype) > size_of(specs.back().dtype);
    (wider ? carried.before : carried.after).push_back(tensor);
  }
  return carried;
}

LOCKSTEP_INLINE void PublishedForm::stage_carried(const OutputFolder& out,
                                                  const std::filesystem::path& source) const {
  if (const std::vector<Exported> tensors = carried_in(source); !tensors.empty()) {
    export_tensors(out / carried_file, tensors, CollectiveIo(Module(), "copying tensors"));
  }
}

}  // namespace lockstep::detail
