#include "trainer/run/takeover.hpp"

#include <limits>

#include "lockstep/train/best_model.hpp"
#include "lockstep/train/run_migration.hpp"
#include "trainer/run/events.hpp"
#include "trainer/run/log.hpp"
#include "trainer/run/record.hpp"

namespace lockstep::trainer {

namespace {

std::vector<std::filesystem::path> checkpoints_in(const std::filesystem::path& folder) {
  const std::filesystem::path saves = folder / run_files::checkpoints;
  return is_folder(saves) ? list_checkpoints(saves) : std::vector<std::filesystem::path>();
}

}  // namespace

std::vector<std::string> names_in_use(const std::filesystem::path& folder) {
  std::vector<std::string> names = model_files(folder);
  for (const char* name : {run_files::next, run_files::record, run_files::best, run_files::report,
                           run_files::log, run_files::checkpoints}) {
    if (is_present(folder / name)) {
      names.insert(names.begin(), name);
    }
  }
  return names;
}

std::vector<std::filesystem::path> paths_at_stake(const std::filesystem::path& folder) {
  std::vector<std::filesystem::path> paths = checkpoints_in(folder);
  for (const std::string& name : names_in_use(folder)) {
    if (name != run_files::checkpoints || !is_real_folder(folder / name)) {
      paths.push_back(folder / name);
    }
  }
  return paths;
}

void set_aside_unreadable_log(const std::filesystem::path& folder, OwnedFiles& owned) {
  const std::filesystem::path log = folder / run_files::log;
  if (is_present(log) && (is_link(log) || !is_regular(log) ||
                          (!std::filesystem::is_empty(log) &&
                           read_log(log, std::numeric_limits<std::size_t>::max(), {}) == 0))) {
    owned.set_aside(run_files::log);
  }
}

namespace {

/// Removes the files of the run in `folder`, and sets aside whatever else is in the way.
void clear_run(const std::filesystem::path& folder) {
  OwnedFiles owned(folder);
  const std::filesystem::path saves = folder / run_files::checkpoints;
  if (is_real_folder(saves)) {
    remove_checkpoints(saves);
    for (const std::filesystem::path& lookalike : list_checkpoints(saves)) {
      owned.set_aside(std::filesystem::path(run_files::checkpoints) / lookalike.filename());
    }
  } else if (!is_folder(saves) || !list_checkpoints(saves).empty()) {
    owned.discard(run_files::checkpoints);  // Behind a link, they may be another run's.
  }
  const std::filesystem::path best = folder / run_files::best;
  if (is_real_folder(best)) {
    OwnedFiles(best).discard_all();
    std::vector<std::string> left = model_files(best);
    left.emplace_back(BestRecord::file_name);
    for (const std::string& name : left) {
      owned.discard(std::filesystem::path(run_files::best) / name);
    }
  } else {
    owned.discard(run_files::best);
  }
  for (const std::string& name : model_files(folder)) {
    owned.discard(name);
  }
  set_aside_unreadable_log(folder, owned);
  owned.discard(run_files::log);
  discard_events(folder, owned);
  owned.discard(run_files::report);
}

/// Gives `to` the files under `from`, but for the record and for outputs that were never finished.
void link_files(const std::filesystem::path& from, const std::filesystem::path& to) {
  make_folder(to);
  for (const std::string& name : names_in_folder(from)) {
    if (name == run_files::record || (name.starts_with('.') && name != run_files::list)) {
      continue;
    }
    if (is_folder(from / name)) {
      link_files(from / name, to / name);
    } else if (::link((from / name).c_str(), (to / name).c_str()) != 0) {
      copy_file_atomically(from / name, to / name);  // FAT and some network disks have no links.
    }
  }
  sync_folder(to);
}

}  // namespace

void remove_next_run(const std::filesystem::path& folder) {
  const Staging bin(folder / "next", Staging::Kind::folder);
  if (is_present(folder / run_files::next)) {
    rename_file(folder / run_files::next, bin.path() / "old");
  }
}

void take_over(const std::filesystem::path& folder) {
  const std::filesystem::path next = folder / run_files::next;
  const RunRecord record = read_record_file(next / run_files::record);
  RunRecord replacing = record;
  replacing.state = RunState::replacing;
  if (!is_present(folder / run_files::record) && version_1::read(folder)) {
    migrate(folder, replacing);
  }
  write_record(folder, replacing);
  remove_file(folder / run_files::list);  // Of a model that no run wrote. The record has it.
  clear_run(folder);
  write_record(folder, replacing, OwnedFiles(next).lines());
  link_files(next, folder);
  write_record(folder, record);
  remove_next_run(folder);
}

}  // namespace lockstep::trainer
