#pragma once

#include <algorithm>
#include <nlohmann/json.hpp>
#include <sstream>
#include <system_error>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/corpus_files.hpp"
#include "lockstep/train/best_model.hpp"
#include "lockstep/train/run_migration.hpp"

namespace lockstep::detail {

namespace version_1 {

LOCKSTEP_INLINE std::string contents(const std::filesystem::path& path) {
  if (is_link(path) || !is_regular(path)) {
    return "";
  }
  const File file = open_regular(path);
  return read_head(file, file.size());
}

LOCKSTEP_INLINE std::size_t reported_step(const std::filesystem::path& folder) {
  const std::string page = contents(folder / run_files::report);
  const std::size_t tile = page.find("<div class='tiles'><div><b>");
  std::size_t step = 0;
  if (tile != std::string::npos && page.find("<title>Lockstep run: ") != std::string::npos) {
    for (std::size_t at = page.find("<b>", tile); at < page.size() && page[at] != ' '; ++at) {
      step = page[at] >= '0' && page[at] <= '9'
                 ? 10 * step + static_cast<std::size_t>(page[at] - '0')
                 : step;
    }
  }
  return step;
}

/// The note of a flag is its text, or several texts with a NUL between them.
inline Json typed_value(const std::string& key, const std::string& note) {
  if (key == "data" || key == "freeze" || key == "lora_targets") {
    Json list = Json::array();
    std::istringstream texts(note);
    for (std::string text; std::getline(texts, text, '\0');) {
      list.push_back(text);
    }
    return list;
  }
  const std::string last = note.substr(note.rfind('\0') + 1);
  const Json parsed = Json::parse(last, nullptr, false);
  const bool is_name = key.ends_with("_column") || key == "model" || key == "encoding";
  return !is_name && (parsed.is_number() || parsed.is_boolean()) ? parsed : Json(last);
}

/// JSON Lines were read as documents even under --as-text, which today would learn their syntax.
inline bool has_json_lines(const Json& paths) {
  std::vector<CorpusFile> files;
  for (const Json& path : paths) {
    files.push_back({path.get<std::string>()});
    if (is_folder(path.get<std::string>())) {
      list_folder(path.get<std::string>(), {}, files);
    }
  }
  return std::any_of(files.begin(), files.end(), [](const CorpusFile& file) {
    return lower_extension(file.path) == ".jsonl" || lower_extension(file.path) == ".ndjson";
  });
}

inline void read_notes(const CheckpointInfo& info, RunRecord& record) {
  Json& config = record.config;
  for (auto [key, note] :
       std::vector<std::pair<std::string, std::string>>(info.notes.begin(), info.notes.end())) {
    const bool is_flag = key.starts_with("--");
    key.erase(0, is_flag ? 2 : 0);
    std::replace(key.begin(), key.end(), is_flag ? '-' : ' ', '_');
    if (key == "no_shuffle") {
      config["shuffle"] = note != "true";
    } else if (key == "model" && is_flag && note.starts_with('/')) {
      config["model_folder"] = note;
    } else if (is_flag) {
      config[key] = typed_value(key, note);
    } else {
      record.identity[key] = key == "trainable" ? typed_value(key, note) : Json(note);
    }
  }
  // The first release had no such flag, and no other way to read.
  config["as_text"] = member(config, "as_text") != false && !has_json_lines(member(config, "data"));
  config["skip_long"] = true;
  if (config.contains("lora")) {
    config["lora_tokens"] = Json::array();
  }
}

LOCKSTEP_INLINE std::optional<RunRecord> read(const std::filesystem::path& folder) {
  RunRecord record{.model_step = reported_step(folder), .version = 1};
  const std::string marker = contents(folder / run_files::marker);
  try {
    const std::optional<Checkpoint> newest = find_checkpoint(folder / run_files::checkpoints);
    // While one run replaced another, the checkpoints were still the other's.
    if (newest && newest->info.notes.contains("--steps") &&
        !marker.starts_with("lockstep is replacing")) {
      read_notes(newest->info, record);
      record.step = newest->info.step;
    }
  } catch (const Error&) {  // Whoever needs a checkpoint will meet the same fault.
    record.step = record.model_step;
  }
  if (marker.empty() && record.config.empty() && record.model_step == 0) {
    return std::nullopt;
  }
  if (record.model_step > 0 && record.model_step >= record.step) {
    record.state =
        member(record.config, "steps") > record.step ? RunState::stopped : RunState::finished;
  }
  if (const std::optional<BestRecord> best = BestRecord::read(folder / run_files::best)) {
    record.best = best->best;
  }
  return record;
}

}  // namespace version_1

LOCKSTEP_INLINE std::optional<RunRecord> read_run_record(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / detail::run_files::record;
  return is_present(path) ? read_record_file(path) : version_1::read(folder);
}

LOCKSTEP_INLINE std::optional<RunRecord> record_of_model(const std::filesystem::path& model) {
  std::error_code missing;
  const std::filesystem::path folder = std::filesystem::canonical(model, missing);
  const bool is_best =
      folder.filename() == run_files::best && !is_present(folder / run_files::record);
  return missing ? std::nullopt : read_run_record(is_best ? folder.parent_path() : folder);
}

}  // namespace lockstep::detail
