#pragma once

#include <filesystem>
#include <optional>
#include <set>
#include <string>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/output.hpp"
#include "lockstep/train/ranks.hpp"
#include "lockstep/train/run_record.hpp"
#include "trainer/cli/settings.hpp"
#include "trainer/run/locked_folder.hpp"

namespace lockstep::trainer {

/// The folder of --out, locked for one run. A run removes or replaces only what the folder's
/// record lists, and never one of its inputs.
class RunFolder {
 public:
  /// Refuses a folder that holds a run or a model, unless --resume or --overwrite says what to do
  /// about that. No model in it changes yet. Every process that shares the folder makes one, and
  /// the first locks it.
  RunFolder(const Settings& settings, Ranks& processes);

  /// All that a process must know of a folder on another machine, to make the same calls.
  struct Outline {
    bool saves = false;
    bool replaces = false;
    bool resumes = false;
    bool has_checkpoint = false;
  };

  /// Stands for such a folder, with a path at which nothing can be read or written.
  explicit RunFolder(const Outline& outline);

  Outline outline() const {
    return {!path().empty(), replaces_, record_.has_value(), checkpoint_.has_value()};
  }

  /// Leads to the folder even if that is moved, so write through this. It is empty if `out` is.
  std::filesystem::path path() const { return folder_ ? folder_->path() : elsewhere_; }

  /// The record of the run that is resumed, or nothing if a new one starts.
  const std::optional<RunRecord>& record() const { return record_; }

  /// The checkpoint that it continues from. Without one, it starts again.
  const std::optional<Checkpoint>& checkpoint() const { return checkpoint_; }

  /// Whether this is the process that writes to it.
  bool first() const { return first_; }

  /// Where the run's files start out.
  std::filesystem::path files() const { return path() / (replaces_ ? run_files::next : ""); }

  /// For a resume that turns out to be a different run.
  void forget_run();

  /// Refuses a run that would remove or replace one of its own inputs.
  void protect(const Settings& settings, const std::filesystem::path& model_folder) const;

  /// Writes the run's record. The first rank calls it, once nothing else can stop the run from
  /// starting.
  void start(const RunRecord& record);

  /// Says where files have been set aside since it last did.
  void report_set_aside();

 private:
  /// The run to resume is the last that was started here.
  void find_run(const Settings& settings, const std::string& name_in_use);

  std::set<std::filesystem::path> set_aside_folders() const;

  bool first_;
  std::optional<LockedFolder> folder_;
  std::filesystem::path elsewhere_;
  bool replaces_ = false;
  std::optional<RunRecord> record_;
  std::optional<Checkpoint> checkpoint_;
  std::set<std::filesystem::path> known_asides_;
};

}  // namespace lockstep::trainer
