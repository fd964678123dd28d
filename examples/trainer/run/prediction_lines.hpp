#pragma once

#include <cstddef>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/io/output.hpp"
#include "lockstep/records/queries.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// A record, or any value in one.
nlohmann::ordered_json json_of_field(const jinja::Value& value);

/// Writes a line of JSON for each record, to standard output or to --out. One rank has it.
class PredictionLines {
 public:
  /// Refuses an --out that is an input, or that exists without --overwrite. `more_models` are the
  /// folders that --model leads to.
  explicit PredictionLines(const Settings& settings, const std::vector<Path>& more_models = {});

  /// The record's own fields, and then those of `added`, which replace any of the same name.
  void write(const Query& query, const nlohmann::ordered_json& added);

  /// Adds the lines so far to a new file beside --out, which outlives a run that is stopped.
  void save_so_far();

  /// Nothing is at --out until this is called.
  void finish();

 private:
  Path path_;
  std::optional<OutputFile> file_;
  Path partial_path_;
  std::optional<OutputFile> partial_;
  std::string unsaved_;
  std::size_t lines_ = 0;
  bool replaced_ = false;
};

}  // namespace lockstep::trainer
