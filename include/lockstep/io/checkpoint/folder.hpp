#pragma once

// A folder of checkpoints, each a folder named like 000007-step-300. The first number counts saves,
// so the newest is known even when a step is saved twice or a run goes back. A checkpoint is added
// or removed by one rename, so a name of that form always holds a complete one.

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/data/staging.hpp"

namespace lockstep::detail {

std::filesystem::path part_path(const std::filesystem::path& checkpoint, std::size_t part);

/// The names of the checkpoints in `folder`, newest first. A missing folder has none.
std::vector<std::string> checkpoint_names(const std::filesystem::path& folder);

/// Marks a checkpoint as damaged or not, so that pruning never keeps a damaged one over a good one.
/// Errors are ignored, since a read-only folder will not be pruned either.
void mark_checkpoint(const std::filesystem::path& checkpoint, bool damaged);

/// Removes a checkpoint's own files, and its folder unless someone has put anything else there.
void remove_checkpoint(const std::filesystem::path& checkpoint);

/// Rank 0's lock on the folder during one save. The ranks write into `staging()`.
class CheckpointDraft {
 public:
  explicit CheckpointDraft(const std::filesystem::path& folder)
      : folder_(folder),
        lock_(lock_folder(folder)),
        older_(checkpoint_names(folder)),
        staging_(folder / "checkpoint", Staging::Kind::folder) {}

  std::filesystem::path staging() const { return staging_.path(); }

  /// Publishes the staged checkpoint, removes all but the newest `keep`, and returns its name.
  std::string publish(std::size_t step, std::size_t keep) const;

 private:
  static File lock_folder(const std::filesystem::path& folder);

  /// An old checkpoint that has been made read-only is no reason to end a run.
  static bool remove_if_possible(const std::filesystem::path& checkpoint);

  std::filesystem::path folder_;
  File lock_;
  std::vector<std::string> older_;
  Staging staging_;
};

}  // namespace lockstep::detail

namespace lockstep {

/// The checkpoints that `load_checkpoint` would try in `folder`, newest first. None is opened.
std::vector<std::filesystem::path> list_checkpoints(const std::filesystem::path& folder);

/// Removes the checkpoints that Lockstep wrote in `folder`, oldest first, and nothing else.
void remove_checkpoints(const std::filesystem::path& folder);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/checkpoint/folder.ipp"
#endif
