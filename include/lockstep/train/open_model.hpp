#pragma once

// From a model's name to its files. Needs the target lockstep::io.

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/data/run_files.hpp"
#include "lockstep/io/byte_tokenizer.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/hub_cache.hpp"
#include "lockstep/train/latest_weights.hpp"
#include "lockstep/train/model_source.hpp"

namespace lockstep {

/// The folder that `name` is, or else that of the model of this name in the Hugging Face cache.
inline std::filesystem::path find_model_folder(const std::string& name) {
  if (detail::is_folder(name)) {
    return name;
  }
  if (const std::optional<std::filesystem::path> cached = find_in_hub_cache(name)) {
    return *cached;
  }
  if (!detail::is_present(name) && is_hub_name(name)) {
    detail::fail(name, " does not exist as a folder, and is not in the Hugging Face cache, ",
                 hub_cache().string(), ". ", hub_advice(name));
  }
  detail::fail(name, detail::is_present(name) ? " is not a folder" : " does not exist",
               ". Give the folder that holds config.json and the weights");
}

struct OpenOptions {
  bool from_scratch = false;  ///< Takes the config and the tokenizer, but no weights.
};

/// Opens a Hugging Face folder, a model in the Hugging Face cache, or the folder of a run, which
/// need not have ended. Any of them may hold an adapter, with or without its base.
inline ModelSource open_model(const std::string& name, const OpenOptions& options = {}) {
  const std::filesystem::path folder = find_model_folder(name);
  const std::filesystem::path base = base_folder(folder);
  const bool whole = detail::is_present(base / "config.json") &&
                     (options.from_scratch || detail::has_weights(base));
  if (!whole && !detail::is_folder(name)) {
    detail::fail(name, " lacks config.json or safetensors weights in the Hugging Face cache, ",
                 hub_cache().string(), ". To fetch it, run: hf download ", name);
  }
  ModelSource source{.config = read_config(base),
                     .folder = Tokenizer::exists_in(folder) ? folder : base,
                     .hub_name = detail::is_folder(name) ? "" : name,
                     .name = name};
  if (Tokenizer::exists_in(source.folder)) {
    source.tokenizer.emplace(source.folder, TokenizerOptions{.base = base});
  }
  if (!options.from_scratch) {
    source.weights = base;
    source.reads_text = source.tokenizer || reads_bytes(source.folder);
    if (is_adapter_folder(folder)) {
      source.adapter = source.adapter_weights = folder;
    }
    if (detail::is_present(folder / run_files::log) || !detail::has_weights(base)) {
      detail::follow_run(source, folder);
    }
  }
  return source;
}

}  // namespace lockstep
