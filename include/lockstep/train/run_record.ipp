#pragma once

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
