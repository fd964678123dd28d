#pragma once

// A checkpoint that goes to the disk while training continues. The ranks stop only to hand their
// state to a fast disk or to the page cache, which takes none of the process's memory. A thread on
// rank 0 then waits for the disk, publishes the checkpoint and removes old ones. It needs no other
// rank for that, so the checkpoint appears even if the job fails meanwhile.

#include <cstddef>
#include <filesystem>

#include "lockstep/core/worker.hpp"
#include "lockstep/io/checkpoint.hpp"

namespace lockstep::detail {

class BackgroundSave {
 public:
  /// Every rank calls it, as it would `save_checkpoint`. The state may change once it returns.
  BackgroundSave(const std::filesystem::path& folder, const Module& model, Optimizer& optimizer,
                 const CheckpointInfo& info, std::size_t keep)
      : io_(model, "save_checkpoint"), staged_(folder, model, optimizer, info, io_) {
    io_.first([&] { published_ = worker_.start([this, keep] { staged_.publish(keep); }); });
  }

  /// True on rank 0 once the checkpoint is published or has failed. False on the others.
  bool has_ended() const { return published_.valid() && published_.ready(); }

  /// Returns once it has ended, without communicating.
  void wait() const {
    if (published_.valid()) {
      published_.wait();
    }
  }

  /// Every rank calls it. It waits, and throws on all of them if the save failed.
  void finish() const {
    io_.first([&] { published_.get(); });
  }

 private:
  CollectiveIo io_;
  StagedCheckpoint staged_;
  Completion published_;
  Worker worker_{Lane::disk};  // Last, so that its thread ends before the rest is destroyed.
};

}  // namespace lockstep::detail
