#pragma once

#include <memory>
#include <optional>
#include <system_error>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/io/hugging_face/hub_cache.hpp"
#include "lockstep/io/hugging_face/labels.hpp"
#include "lockstep/train/latest_weights.hpp"
#include "lockstep/train/open_model.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE std::filesystem::path find_model_folder(const std::string& name) {
  if (is_folder(name)) {
    return name;
  }
  if (const std::optional<std::filesystem::path> cached = find_in_hub_cache(name)) {
    return *cached;
  }
  if (!is_present(name) && is_hub_name(name)) {
    fail(name, " does not exist as a folder, and is not in the Hugging Face cache, ",
         hub_cache().string(), ". ", hub_advice(name));
  }
  fail(name, is_present(name) ? " is not a folder" : " does not exist",
       ". Give the folder that holds config.json and the weights");
}

/// A checkpoint is open already, and a plan needs no weights at all.
inline void open_weights(ModelSource& source) {
  if (has_weights(source.weights)) {
    source.files = std::make_shared<const ModelFiles>(source.weights);
    untie_stored_head(source.config, *source.files->weights());
  }
  if (!source.adapter.empty() && !source.checkpoint) {
    source.adapter_file = open_adapter_weights(source.adapter_weights);
  }
}

}  // namespace detail

LOCKSTEP_INLINE ModelSource open_model(const std::string& name, const OpenOptions& options) {
  const std::filesystem::path folder = detail::current_run(detail::find_model_folder(name));
  const std::filesystem::path base = detail::base_folder(folder);
  const bool whole = detail::is_present(base / "config.json") &&
                     (options.from_scratch || detail::has_weights(base));
  if (!whole && !detail::is_folder(name)) {
    detail::fail(name, " lacks config.json or safetensors weights in the Hugging Face cache, ",
                 detail::hub_cache().string(), ". ", detail::hub_advice(name));
  }
  ModelSource source{.config = detail::read_config_file(base, options.families),
                     .folder = Tokenizer::exists_in(folder) ? folder : base,
                     .hub_name = detail::is_folder(name) ? "" : name,
                     .name = name};
  source.labels = detail::stored_labels(folder);
  if (Tokenizer::exists_in(source.folder)) {
    source.tokenizer.emplace(source.folder, TokenizerOptions{.base = base});
  }
  if (!options.from_scratch) {
    source.weights = base;
    source.reads_text = source.tokenizer || reads_bytes(source.folder, source.config);
    if (detail::is_adapter_folder(folder)) {
      source.adapter = source.adapter_weights = folder;
      source.trained_base_type = detail::trained_base_type(folder);
    }
    detail::follow_run(source, folder);
    detail::open_weights(source);
  }
  return source;
}

}  // namespace lockstep
