#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/data/run_files.hpp"
#include "lockstep/io/checkpoint.hpp"
#include "lockstep/train/best_model.hpp"
#include "lockstep/train/model_source.hpp"

namespace lockstep {
namespace detail {

/// A run writes its model when it ends. Until then, the latest weights are in its newest checkpoint
/// or in best/.
inline void find_latest_weights(ModelSource& source) {
  const bool adapts = !source.adapter.empty();
  const std::filesystem::path& run = adapts ? source.adapter : source.folder;
  std::filesystem::path& latest = adapts ? source.adapter_weights : source.weights;
  const char* const file = adapts ? adapter_weights_file : "model.safetensors";
  const auto is_saved = [&](const std::filesystem::path& folder) {
    return adapts ? is_present(folder / file) : has_weights(folder);
  };
  std::optional<Checkpoint> saved;
  try {
    saved = find_checkpoint(run / run_files::checkpoints);
  } catch (const Error&) {
    if (!is_saved(run)) {
      throw;
    }
  }
  if (is_saved(run)) {
    std::error_code unknown;
    const auto exported = std::filesystem::last_write_time(run / file, unknown);
    if (unknown || !saved ||
        std::filesystem::last_write_time(saved->path / "manifest.json", unknown) <= exported) {
      return;
    }
  }
  const std::optional<BestRecord> record = BestRecord::read(run / run_files::best);
  if (record && is_saved(run / run_files::best) &&
      (!saved || record->best.step > saved->info.step)) {
    latest = run / run_files::best;
  } else if (saved) {
    latest = saved->path;
    source.checkpoint = std::make_shared<const CheckpointWeights>(saved->path);
  } else if (is_present(run / run_files::log)) {
    fail("the run in ", run.string(), " has saved no weights yet. Wait for its first checkpoint");
  }
}

/// A live run may remove a checkpoint while it is being opened. It then has a newer one.
inline void follow_run(ModelSource& source, const std::filesystem::path& run) {
  const auto names = [&] { return checkpoint_names(run / run_files::checkpoints); };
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
}  // namespace lockstep
