#pragma once

// The folder of --out. A run removes or replaces only what it can prove that a run wrote there.

#include <optional>
#include <set>

#include "lockstep/io/checkpoint.hpp"
#include "lockstep/io/owned_files.hpp"
#include "trainer/cli/settings.hpp"
#include "trainer/run/locked_folder.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {

class RunFolder {
 public:
  /// Every process makes one. The first locks the folder, and refuses one that holds a run or a
  /// model, unless --resume or --overwrite says what to do about that. Nothing there changes yet.
  RunFolder(const Settings& settings, Ranks& processes);

  /// Write everything through this, and not through the name that --out gave.
  const Path& path() const { return folder_->path(); }

  /// The checkpoint that --resume continues, or nothing if the run starts afresh.
  const std::optional<Checkpoint>& checkpoint() const { return checkpoint_; }

  /// Refuses a run that would remove or replace one of its own inputs.
  void protect(const Settings& settings, const Path& model_folder) const;

  /// Marks the folder as a run's and, unless it resumes, clears the earlier run away. The first
  /// rank calls it, once nothing else can stop the run from starting.
  void start();

  /// False on a resume, unless config.json has been lost.
  bool needs_config() const;

  /// Says where files have been set aside since it last did. The first process calls it.
  void report_set_aside();

 private:
  bool holds_a_run() const;
  void check_resumable() const;
  void clear(OwnedFiles& owned) const;

  std::optional<LockedFolder> folder_;
  std::optional<Checkpoint> checkpoint_;
  std::set<Path> known_asides_;
};

}  // namespace lockstep::trainer
