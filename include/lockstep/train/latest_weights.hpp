#pragma once

// Which weights the folder of a run stands for. Needs the target lockstep::io.

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/train/model_source.hpp"
#include "lockstep/train/run_migration.hpp"

namespace lockstep::detail {

/// `folder`, unless a run is taking the place of another there: then the new run's whole copy.
inline std::filesystem::path current_run(const std::filesystem::path& folder) {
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

/// A live run may remove a checkpoint while it is being opened. It then has a newer one.
inline void follow_run(ModelSource& source, const std::filesystem::path& run) {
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

/// For an adapter with no hash of its base: the record of the run whose folder or best/ it is.
inline std::optional<RunRecord> run_behind(const std::filesystem::path& adapter) {
  return BaseRecord::read(adapter).hash.empty() ? record_of_model(adapter) : std::nullopt;
}

inline BaseType trained_base_type(const std::filesystem::path& adapter) {
  const std::optional<RunRecord> run = run_behind(adapter);
  return run ? base_type_named(member(run->config, "base_type")) : BaseRecord::read(adapter).type;
}

}  // namespace lockstep::detail
