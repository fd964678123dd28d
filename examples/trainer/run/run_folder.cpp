#include "trainer/run/run_folder.hpp"

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

#include "lockstep/io/model_config.hpp"
#include "lockstep/io/output.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

// What the marker says. Writing the first is the one moment at which an earlier run ends: after a
// kill at any later one, --resume finishes clearing it away, and starts.
constexpr std::string_view clearing_mark = "lockstep is replacing the run in this folder\n";
constexpr std::string_view running_mark = "lockstep train wrote this folder\n";

bool is_plain_file(const Path& path) {
  return file_starts_with(path, "");
}

bool is_plain_folder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(std::filesystem::symlink_status(path, ignored));
}

std::string head_of(const Path& path) {
  std::string head(8192, '\0');
  std::ifstream file(path, std::ios::binary);
  file.read(head.data(), static_cast<std::streamsize>(head.size()));
  head.resize(static_cast<std::size_t>(file.gcount()));
  return head;
}

// The log grows with every step, so it is known by its contents and not by a checksum. The same
// goes for the report, and so both are also known in a run of version 0.1, which listed no files.

bool has_own_log(const Path& folder) {
  if (!is_plain_file(folder / run_files::log)) {
    return false;
  }
  const std::string head = head_of(folder / run_files::log);
  const Json line = Json::parse(head.substr(0, head.find('\n')), nullptr, false);
  return head.empty() ||
         (head.starts_with("{\"step\":") && (line.contains("ms") || line.contains("val_loss")));
}

bool has_own_report(const Path& folder) {
  return is_plain_file(folder / run_files::report) &&
         head_of(folder / run_files::report).find("<title>Lockstep run: ") != std::string::npos;
}

std::vector<Path> checkpoints_in(const Path& folder) {
  std::error_code ignored;
  const Path saves = folder / run_files::checkpoints;
  return std::filesystem::is_directory(saves, ignored) ? list_checkpoints(saves)
                                                       : std::vector<Path>();
}

bool is_being_cleared(const Path& folder) {
  return file_starts_with(folder / run_files::marker, clearing_mark);
}

/// Those of the names that a run writes which are taken, whoever took them.
std::vector<std::string> names_in_use(const Path& folder) {
  std::vector<std::string> names = model_files(folder);
  for (const char* name :
       {run_files::best, run_files::report, run_files::log, run_files::checkpoints}) {
    if (is_taken(folder / name)) {
      names.insert(names.begin(), name);
    }
  }
  return names;
}

/// All that a run may remove or replace. In checkpoints/ that is only the checkpoints.
std::vector<Path> paths_at_stake(const Path& folder) {
  std::vector<Path> paths = checkpoints_in(folder);
  for (const std::string& name : names_in_use(folder)) {
    if (name != run_files::checkpoints || !is_plain_folder(folder / name)) {
      paths.push_back(folder / name);
    }
  }
  return paths;
}

/// The first thing that a resumed run would have to move out of its way, or an empty path.
Path foreign_obstacle(const Path& folder) {
  if (is_taken(folder / run_files::log) && !has_own_log(folder)) {
    return run_files::log;
  }
  if (is_taken(folder / run_files::report) && !has_own_report(folder)) {
    return run_files::report;
  }
  if (is_taken(folder / run_files::best) && !is_plain_folder(folder / run_files::best)) {
    return run_files::best;
  }
  for (const Path& place : {Path(), Path(run_files::best)}) {
    const OwnedFiles owned(folder / place);
    for (const std::string& name : model_files(folder / place)) {
      // The run's last export may have been damaged, which a resume is the way to mend.
      const bool is_export = place.empty() && name == "model.safetensors";
      if (!is_export && is_weights_name(name) && !owned.owns(name)) {
        return place / name;
      }
    }
  }
  return {};
}

std::set<Path> set_aside_folders(const Path& folder) {
  std::set<Path> found;
  std::error_code missing;
  for (const Path& place : {folder, folder / run_files::best}) {
    for (const auto& entry : std::filesystem::directory_iterator(place, missing)) {
      if (entry.path().filename().string().starts_with("set-aside-")) {
        found.insert(entry.path());
      }
    }
  }
  return found;
}

}  // namespace

RunFolder::RunFolder(const Settings& settings, Ranks& processes) {
  const bool first = processes.rank() == 0;
  if (first) {
    refuse_part_of_run(settings.out);
    // Before the lock file is there, which could make the folder pass for a run's.
    protect_inputs({.data = inputs_of(settings).data}, paths_at_stake(settings.out));
    folder_.emplace(settings.out, true);
    known_asides_ = set_aside_folders(path());
    const std::vector<std::string> names = names_in_use(path());
    if (!names.empty() && !settings.overwrite && !settings.resume) {
      fail(settings.out.string(), " already holds a run or a model (", names.front(),
           "). Continue it with --resume, replace it with --overwrite, or give another --out");
    }
    if (!names.empty() && settings.resume && !holds_a_run()) {
      fail(settings.out.string(), " holds ", names.front(), ", but no run to resume. ",
           "To train a model that is in it, give that as --model, with another --out");
    }
    if (settings.resume && !is_being_cleared(path())) {
      check_resumable();
    }
  }
  processes.barrier();
  if (!first) {
    folder_.emplace(settings.out, false);
  }
  if (settings.resume && !is_being_cleared(path())) {
    checkpoint_ = find_checkpoint(path() / run_files::checkpoints);
  }
  if (first && settings.resume && !checkpoint_) {
    note("There is no checkpoint in ", settings.out.string(), " to resume, so a new run starts");
  }
}

/// A run of version 0.1 has no marker, and nor has a copy that was made without hidden files.
bool RunFolder::holds_a_run() const {
  if (is_taken(path() / run_files::marker)) {
    return true;
  }
  if (has_own_log(path()) && (folder_->was_locked_before() || has_own_report(path()))) {
    return true;
  }
  try {
    const std::optional<Checkpoint> newest = find_checkpoint(path() / run_files::checkpoints);
    return newest && newest->info.notes.contains("--model");
  } catch (const Error&) {
    return has_own_log(path());
  }
}

void RunFolder::check_resumable() const {
  const std::vector<std::string> names = model_files(path());
  const auto weights = std::find_if(names.begin(), names.end(), is_weights_name);
  if (weights != names.end() && checkpoints_in(path()).empty()) {
    fail("cannot resume: ", (path() / *weights).string(), " is a trained model, but its ",
         "checkpoints are gone. To train it further, give its folder as --model, with another ",
         "--out. To start again, give --overwrite");
  }
  if (const Path obstacle = foreign_obstacle(path()); !obstacle.empty()) {
    fail("cannot resume: ", (path() / obstacle).string(), " is in the way, and the run did not ",
         "write it. Move it out of the folder");
  }
}

void RunFolder::protect(const Settings& settings, const Path& model_folder) const {
  Inputs inputs = inputs_of(settings);
  inputs.models = {model_folder};
  std::error_code ignored;
  if (std::filesystem::equivalent(model_folder, path(), ignored)) {
    if (!checkpoint_) {
      refuse_call("--out is the folder of --model, which a failed run would lose. Give another");
    }
    inputs.models.clear();  // A resumed run takes only its config and tokenizer from there.
  }
  protect_inputs(inputs, paths_at_stake(path()));
}

void RunFolder::start() {
  OwnedFiles owned(path());
  if (!is_taken(path() / run_files::marker) && holds_a_run()) {
    owned.adopt("config.json");
    if (has_own_report(path())) {  // It is written after the weights, so they are the run's too.
      owned.adopt("model.safetensors");
    }
  }
  folder_->keep();
  if (!checkpoint_) {
    write_file(path() / run_files::marker, clearing_mark);
    clear(owned);
  } else if (is_taken(path() / "model.safetensors") && !owned.owns("model.safetensors")) {
    owned.set_aside("model.safetensors");
  }
  write_file(path() / run_files::marker, running_mark);
  report_set_aside();
}

void RunFolder::report_set_aside() {
  for (const Path& aside : set_aside_folders(path())) {
    if (known_asides_.insert(aside).second) {
      note_set_aside(aside);
    }
  }
}

void RunFolder::clear(OwnedFiles& owned) const {
  const Path saves = path() / run_files::checkpoints;
  std::error_code ignored;
  if (is_plain_folder(saves)) {
    remove_checkpoints(saves);
    for (const Path& lookalike : list_checkpoints(saves)) {  // --resume would take it for ours.
      owned.set_aside(Path(run_files::checkpoints) / lookalike.filename());
    }
  } else if (!std::filesystem::is_directory(saves, ignored) || !list_checkpoints(saves).empty()) {
    owned.discard(run_files::checkpoints);  // Behind a link, they may be another run's.
  }
  const Path best = path() / run_files::best;
  if (is_plain_folder(best)) {
    OwnedFiles(best).discard_all();
    for (const std::string& name : model_files(best)) {
      owned.discard(Path(run_files::best) / name);
    }
  } else {
    owned.discard(run_files::best);
  }
  for (const std::string& name : model_files(path())) {
    owned.discard(name);
  }
  if (has_own_report(path())) {
    std::filesystem::remove(path() / run_files::report);
  }
  owned.discard(run_files::report);
  if (!has_own_log(path())) {  // The journal replaces its own.
    owned.discard(run_files::log);
  }
}

bool RunFolder::needs_config() const {
  try {
    read_config(path());
    return !checkpoint_;
  } catch (const Error&) {
    return true;
  }
}

}  // namespace lockstep::trainer
