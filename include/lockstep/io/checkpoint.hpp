#pragma once

// Everything that the next step depends on, in a form that any world size and stage can load.

#include <cstddef>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/io/checkpoint/folder.hpp"
#include "lockstep/io/checkpoint/manifest.hpp"
#include "lockstep/io/collective_io.hpp"
#include "lockstep/nn/module.hpp"
#include "lockstep/optim/optimizer.hpp"

namespace lockstep {

struct Checkpoint {
  std::filesystem::path path;
  CheckpointInfo info;
  /// For each newer checkpoint that was skipped, a sentence that says what is wrong with it.
  std::vector<std::string> skipped;
};

struct CheckpointOptions {
  std::size_t keep = 2;  ///< How many stay in the folder, the new one included.
};

/// Adds a checkpoint to `folder`, removes old ones, and returns the new one's path. It appears
/// whole or not at all. Call it between steps, on every rank; if it fails on one, it throws on all.
/// It returns once the data is on disk. A save that is killed or fills the disk leaves the earlier
/// checkpoints untouched.
std::filesystem::path save_checkpoint(const std::filesystem::path& folder, const Module& model,
                                      Optimizer& optimizer, const CheckpointInfo& info = {},
                                      const CheckpointOptions& options = {},
                                      detail::Where where = {});

/// Restores the newest undamaged checkpoint in `folder`, or returns nothing if there is none at
/// all. Every rank calls it, once the optimizer has its groups. If the checkpoints are all damaged,
/// or belong to another model or optimizer, it throws on every rank and changes nothing.
std::optional<Checkpoint> load_checkpoint(const std::filesystem::path& folder, Module& model,
                                          Optimizer& optimizer, detail::Where where = {});

/// The newest checkpoint with a valid manifest, for reading its notes before there is a model. One
/// thread can call it. The arrays are not verified, so `load_checkpoint` may choose an older one.
std::optional<Checkpoint> find_checkpoint(const std::filesystem::path& folder);

namespace detail {

/// A checkpoint that is written under a hidden name, and may not have reached the disk yet.
/// A `Trainer` pauses only until the state is on a fast disk or in the page cache. A thread then
/// waits for the disk and publishes the checkpoint.
class StagedCheckpoint {
 public:
  /// Every rank writes its part.
  StagedCheckpoint(const std::filesystem::path& folder, const Module& model, Optimizer& optimizer,
                   const CheckpointInfo& info, const CollectiveIo& io);

  /// For rank 0 alone, on any thread. It waits for the disk, publishes the checkpoint, removes all
  /// but the newest `keep`, and returns its name.
  std::string publish(std::size_t keep);

 private:
  Manifest manifest_;
  std::unique_ptr<CheckpointDraft> draft_;
};

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/checkpoint.ipp"
#endif
