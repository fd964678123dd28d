#pragma once

// Reading lockstep-run.json, in which the lockstep program keeps all that it knows of a run. The
// library needs it to open a run's folder as a model.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/data/json.hpp"
#include "lockstep/data/run_files.hpp"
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

/// A name that is not UTF-8, as a JSON string must be, is stored as {"bytes": [...]}.

inline Json with_bytes_restored(Json value) {
  if (value.contains("bytes")) {
    const auto bytes = value["bytes"].get<std::vector<std::uint8_t>>();
    return std::string(bytes.begin(), bytes.end());
  }
  for (auto inner = value.begin(); value.is_structured() && inner != value.end(); ++inner) {
    *inner = with_bytes_restored(*inner);
  }
  return value;
}

inline RunRecord read_record_file(const std::filesystem::path& path) {
  const Json json = read_json(path);
  if (member(json, "version") != RunRecord::current_version) {
    fail(path.string(), " has version ", brief(member(json, "version")), ", but this Lockstep ",
         "reads version ", RunRecord::current_version, ". Use a newer Lockstep");
  }
  try {
    const auto* const state =
        std::find(run_state_names.begin(), run_state_names.end(), json.at("state"));
    if (state == run_state_names.end()) {
      fail(path.string(), " is damaged: its state is ", brief(json.at("state")));
    }
    RunRecord record{.config = with_bytes_restored(json.at("config").get<Json::object_t>()),
                     .identity = json.at("identity").get<Json::object_t>(),
                     .state = static_cast<RunState>(state - run_state_names.begin()),
                     .step = json.at("step").get<std::size_t>(),
                     .model_step = json.at("model_step").get<std::size_t>()};
    if (const Json& best = member(json, "best"); !best.is_null()) {
      record.best = {best.at("step").get<std::size_t>(), best.at("val_loss").get<double>()};
    }
    return record;
  } catch (const Json::exception& error) {
    fail(path.string(), " is damaged: ", excerpt(error.what(), 240));
  }
}

}  // namespace lockstep::detail
