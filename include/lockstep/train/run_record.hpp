#pragma once

// Reading lockstep-run.json, in which the lockstep program keeps all that it knows of a run. The
// library needs it to open a run's folder as a model.

#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <optional>

#include "lockstep/data/json.hpp"
#include "lockstep/train/train_options.hpp"

namespace lockstep::detail {

enum class RunState : std::uint8_t {
  running,  ///< Or killed.
  stopped,
  finished,
  failed,
  replacing  ///< The files are being replaced by those of the run in `run_files::next`.
};

struct RunRecord {
  static constexpr int current_version = 2;

  /// The flags that a resume needs, with _ for -. Paths are relative to the run's folder.
  Json config = Json::object();
  /// What a resume must find unchanged: `model`, `first_weights`, `trainable` and `data`.
  Json identity = Json::object();
  RunState state = RunState::running;
  std::size_t step = 0;        ///< The last that was done when the state changed.
  std::size_t model_step = 0;  ///< Of the weights in the folder itself, or 0 if there are none.
  std::optional<BestModel> best{};
  int version = current_version;  ///< 1 for a folder that had no record.
};

inline constexpr std::array run_state_names{"running", "stopped", "finished", "failed",
                                            "replacing"};

RunRecord read_record_file(const std::filesystem::path& path);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/run_record.ipp"
#endif
