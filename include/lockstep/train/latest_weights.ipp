#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/io/hugging_face/adapter_config.hpp"
#include "lockstep/io/hugging_face/base_record.hpp"
#include "lockstep/train/best_model.hpp"
#include "lockstep/train/latest_weights.hpp"
#include "lockstep/train/run_migration.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::filesystem::path current_run(const std::filesystem::path& folder) {
  const bool replacing = is_present(folder / run_files::next) &&
                         is_present(folder / run_files::record) &&
                         read_record_file(folder / run_files::record).state == RunState::replacing;
  return replacing ? folder / run_files::next : folder;
}

/// Of the folder's own weights, its newest checkpoint and best/, takes that of the latest step. The
/// weights of step 0 are not the run's work, so they never stand for it.
inline void find_latest_weights(ModelSource& source, const std::filesystem::path& run) {
  const bool adapts = !source.adapter.empty();
  std::filesystem::path& latest = adapts ? source.adapter_weights : source.weights;
  const auto is_saved = [&](const std::filesystem::path& folder) {
    return adapts ? is_present(folder / adapter_weights_file) : has_weights(folder);
  };
  const std::optional<RunRecord> record = read_run_record(run);
  if (is_saved(run) && (!record || record->state == RunState::finished)) {
    return;
  }
  std::optional<Checkpoint> saved;
  try {
    saved = find_checkpoint(run / run_files::checkpoints);
  } catch (const Error&) {
    if (!is_saved(run)) {
      throw;
    }
  }
  const std::optional<BestRecord> best = BestRecord::read(run / run_files::best);
  const std::size_t own_step = record && is_saved(run) ? record->model_step : 0;
  const std::size_t saved_step = saved ? saved->info.step : 0;
  const std::size_t best_step = best && is_saved(run / run_files::best) ? best->best.step : 0;
  if (best_step > own_step && best_step > saved_step) {
    latest = run / run_files::best;
  } else if (saved && (saved_step > own_step || (!record && !is_saved(run)))) {
    latest = saved->path;
    source.checkpoint = std::make_shared<const CheckpointWeights>(saved->path);
  } else if (record && !is_saved(run)) {
    fail("the run in ", run.string(),
         record->state == RunState::failed
             ? concat(" failed after step ", record->step, ", and saved no trained weights")
             : " has saved no trained weights yet. Wait for its first checkpoint, or resume it");
  }
}

LOCKSTEP_INLINE void follow_run(ModelSource& source, const std::filesystem::path& run) {
  const auto names = [&] { return names_in_folder(run / run_files::checkpoints); };
  for (std::vector<std::string> before = names();;) {
    try {
      find_latest_weights(source, run);
      return;
    } catch (const Error&) {
      const std::vector<std::string> now = names();
      if (std::exchange(before, now) == now) {
        throw;
      }
    }
  }
}

LOCKSTEP_INLINE std::optional<RunRecord> run_behind(const std::filesystem::path& adapter) {
  return BaseRecord::read(adapter).hash.empty() ? record_of_model(adapter) : std::nullopt;
}

LOCKSTEP_INLINE BaseType trained_base_type(const std::filesystem::path& adapter) {
  const std::optional<RunRecord> run = run_behind(adapter);
  return run ? base_type_named(member(run->config, "base_type")) : BaseRecord::read(adapter).type;
}

}  // namespace lockstep::detail
