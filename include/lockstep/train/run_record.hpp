#pragma once

// lockstep-run.json: all that a run's folder says about the run. It is written before the first
// step, and replaced atomically. Needs the target lockstep::io.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/data/json.hpp"
#include "lockstep/data/portable_path.hpp"
#include "lockstep/data/run_files.hpp"
#include "lockstep/io/owned_files.hpp"
#include "lockstep/train/train_options.hpp"

namespace lockstep {

enum class RunState : std::uint8_t {
  running,  ///< Or killed.
  stopped,
  finished,
  failed,
  replacing  ///< The files are being replaced by those of the run in `run_files::next`.
};

struct RunRecord {
  static constexpr int current_version = 2;

  /// The options that a resume needs, by their names in `JobOptions`. Paths are relative to the
  /// run's folder.
  nlohmann::json config = nlohmann::json::object();
  /// What a resume must find unchanged: `model`, `first_weights`, `trainable` and `data`.
  nlohmann::json identity = nlohmann::json::object();
  RunState state = RunState::running;
  std::size_t step = 0;        ///< The last that was done when the state changed.
  std::size_t model_step = 0;  ///< Of the weights in the folder itself, or 0 if there are none.
  std::optional<BestModel> best{};
  int version = current_version;  ///< 1 for a folder that had no record.

  /// `config`, with each path as it is found today from `folder`.
  nlohmann::json config_from(const std::filesystem::path& folder) const {
    const auto find = [&](nlohmann::json& way) {
      const std::vector<std::filesystem::path> places =
          detail::places_of(way.get<std::string>(), folder);
      const auto found = std::find_if(places.begin(), places.end(), detail::is_present);
      way = (found == places.end() ? places.front() : *found).string();
    };
    nlohmann::json found = config;
    for (const char* key : {"data", "val", "model_folder", "chat_template_file"}) {
      if (found.contains(key)) {
        for (nlohmann::json& way : found[key]) {  // One string is a range of one.
          find(way);
        }
      }
    }
    return found;
  }
};

namespace detail {

inline constexpr std::array run_state_names{"running", "stopped", "finished", "failed",
                                            "replacing"};

// A file's name need not be UTF-8, but a JSON string must. Such a one is stored as {"bytes":
// [...]}.

inline Json with_bytes_escaped(Json value) {
  if (value.is_string()) {
    const std::string text = value.get<std::string>();
    return to_valid_utf8(text) == text
               ? value
               : Json{{"bytes", std::vector<std::uint8_t>(text.begin(), text.end())}};
  }
  for (auto inner = value.begin(); value.is_structured() && inner != value.end(); ++inner) {
    *inner = with_bytes_escaped(*inner);
  }
  return value;
}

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

/// `files` are lines of `OwnedFiles`, which keeps them up to date from then on.
inline void write_record(const std::filesystem::path& folder, const RunRecord& record,
                         const std::vector<std::string>& files) {
  const Json json{
      {"version", RunRecord::current_version},
      {"config", with_bytes_escaped(record.config)},
      {"identity", record.identity},
      {"state", run_state_names.at(static_cast<std::size_t>(record.state))},
      {"step", record.step},
      {"model_step", record.model_step},
      {"best", record.best ? Json{{"step", record.best->step}, {"val_loss", record.best->val_loss}}
                           : Json()},
      {"files", files}};
  write_file(folder / run_files::record, json.dump(2) + "\n");
}

inline void write_record(const std::filesystem::path& folder, const RunRecord& record) {
  write_record(folder, record, OwnedFiles(folder).lines());
}

}  // namespace detail
}  // namespace lockstep
