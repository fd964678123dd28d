#pragma once

// lockstep-run.json is written before the first step, and replaced atomically. Its fields are:
//
//   version     2
//   config      the flags that --resume needs, with _ for -, and which of them were `given` by the
//               user. A string that is not UTF-8 is {"bytes": [...]}.
//   identity    what a resume must find unchanged: the shape of the `model`, hashes of its
//               `first_weights` and of the training `data`, and the `trainable` parameters' number
//   state       running (also if it was killed), stopped, finished, failed, or replacing
//   step        the step at which the state became so
//   model_step  the step of the weights in the folder itself, or 0
//   best        the `step` and `val_loss` of best/, or null
//   files       a line for each file that the run wrote, with its checksum and name as `xxhsum`
//               prints them. A file that keeps growing, such as the log, has the checksum -.

#include <algorithm>
#include <string>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/train/run_record.hpp"

namespace lockstep::detail {

/// A JSON string must be UTF-8, so a name that is not is stored as {"bytes": [...]}.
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

LOCKSTEP_INLINE RunRecord read_record_file(const std::filesystem::path& path) {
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
