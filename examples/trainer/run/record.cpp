#include "trainer/run/record.hpp"

#include <cstdint>
#include <nlohmann/json.hpp>

#include "lockstep/io/checksum.hpp"
#include "lockstep/io/owned_files.hpp"
#include "lockstep/train/run_migration.hpp"

namespace lockstep::trainer {

namespace {

/// The reverse of `with_bytes_restored`.
Json with_bytes_escaped(Json value) {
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

}  // namespace

void write_record(const std::filesystem::path& folder, const RunRecord& record,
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

void write_record(const std::filesystem::path& folder, const RunRecord& record) {
  write_record(folder, record, OwnedFiles(folder).lines());
}

namespace {

/// Before version 0.2, the validation before training was a field of the first step's line.
void migrate_log(const std::filesystem::path& path) {
  const std::string log = version_1::contents(path);
  const std::size_t end = log.find('\n');
  auto first = nlohmann::ordered_json::parse(log.substr(0, end), nullptr, false);
  if (end != std::string::npos && first.contains("initial_val_loss")) {
    const nlohmann::ordered_json before{{"step", 0}, {"val_loss", first["initial_val_loss"]}};
    first.erase("initial_val_loss");
    write_file(path, before.dump() + '\n' + first.dump() + log.substr(end));
  }
}

}  // namespace

void migrate(const std::filesystem::path& folder, const RunRecord& record) {
  const bool has_report = version_1::reported_step(folder) > 0;
  std::vector<std::string> unlisted;
  if (has_report) {
    unlisted.emplace_back(run_files::report);
  }
  if (!is_present(folder / run_files::marker)) {  // The first release listed nothing.
    unlisted.emplace_back("config.json");
    unlisted.resize(unlisted.size() + (has_report ? 1 : 0), "model.safetensors");
  }
  std::vector<std::string> files = OwnedFiles(folder).lines();
  files.push_back(OwnedFiles::growing_line(run_files::log));
  for (const std::string& name : unlisted) {
    if (is_regular(folder / name)) {
      files.push_back(checksum_of(open_regular(folder / name)) + "  " + name);
    }
  }
  migrate_log(folder / run_files::log);
  write_record(folder, record, files);
  remove_file(folder / run_files::marker);
  remove_file(folder / run_files::list);
}

}  // namespace lockstep::trainer
