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
#include "lockstep/train/best_model.hpp"
#include "lockstep/train/hub_cache.hpp"
#include "lockstep/train/model_source.hpp"

namespace lockstep {
namespace detail {

inline bool has_weights(const std::filesystem::path& folder) {
  return is_present(folder / "model.safetensors") ||
         is_present(folder / "model.safetensors.index.json");
}

inline std::string download_advice(const std::string& name) {
  return concat(" in the Hugging Face cache, ", hub_cache().string(),
                ". To fetch it, run: hf download ", name);
}

/// A run writes its model when it ends. Until then, the latest weights are in its newest checkpoint
/// or in best/.
inline void find_latest_weights(ModelSource& source) {
  const std::filesystem::path& run = source.folder;
  std::optional<Checkpoint> saved;
  try {
    saved = find_checkpoint(run / run_files::checkpoints);
  } catch (const Error&) {
    if (!has_weights(run)) {
      throw;
    }
  }
  if (has_weights(run)) {
    std::error_code unknown;
    const auto exported = std::filesystem::last_write_time(run / "model.safetensors", unknown);
    if (unknown || !saved ||
        std::filesystem::last_write_time(saved->path / "manifest.json", unknown) <= exported) {
      return;
    }
  }
  const std::optional<BestRecord> record = BestRecord::read(run / run_files::best);
  if (record && has_weights(run / run_files::best) &&
      (!saved || record->best.step > saved->info.step)) {
    source.weights = run / run_files::best;
  } else if (saved) {
    source.weights = saved->path;
    source.checkpoint = std::make_shared<const CheckpointWeights>(saved->path);
  } else if (is_present(run / run_files::log)) {
    fail("the run in ", run.string(), " has saved no weights yet. Wait for its first checkpoint");
  }
}

/// A live run may remove a checkpoint while it is being opened. It then has a newer one.
inline void follow_run(ModelSource& source) {
  const auto names = [&] { return checkpoint_names(source.folder / run_files::checkpoints); };
  for (std::vector<std::string> before = names();;) {
    try {
      find_latest_weights(source);
      return;
    } catch (const Error&) {
      const std::vector<std::string> now = names();
      if (std::exchange(before, now) == now) {
        throw;
      }
    }
  }
}

}  // namespace detail

/// The folder that `name` is, or else that of the model of this name in the Hugging Face cache.
inline std::filesystem::path find_model_folder(const std::string& name) {
  if (detail::is_folder(name)) {
    return name;
  }
  if (const std::optional<std::filesystem::path> cached = find_in_hub_cache(name)) {
    return *cached;
  }
  if (!detail::is_present(name) && is_hub_name(name)) {
    detail::fail(name, " does not exist as a folder, and is not", detail::download_advice(name));
  }
  detail::fail(name, detail::is_present(name) ? " is not a folder" : " does not exist",
               ". Give the folder that holds config.json and the weights");
}

struct OpenOptions {
  bool from_scratch = false;  ///< Takes the config and the tokenizer, but no weights.
};

/// Opens a Hugging Face folder, a model in the Hugging Face cache, or the folder of a run, which
/// need not have ended.
inline ModelSource open_model(const std::string& name, const OpenOptions& options = {}) {
  const std::filesystem::path folder = find_model_folder(name);
  const bool whole = detail::is_present(folder / "config.json") &&
                     (options.from_scratch || detail::has_weights(folder));
  if (!whole && !detail::is_folder(name)) {
    detail::fail(name, " lacks config.json or safetensors weights", detail::download_advice(name));
  }
  ModelSource source{.config = read_config(folder), .folder = folder};
  if (Tokenizer::exists_in(folder)) {
    source.tokenizer.emplace(folder);
  }
  if (!options.from_scratch) {
    source.weights = folder;
    source.reads_text = source.tokenizer || reads_bytes(folder);
    if (detail::is_present(folder / run_files::log) || !detail::has_weights(folder)) {
      detail::follow_run(source);
    }
  }
  return source;
}

}  // namespace lockstep
