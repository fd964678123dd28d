#pragma once

#include <cstddef>
#include <string>

#include "lockstep/core/dtype.hpp"
#include "lockstep/dist/options.hpp"

namespace lockstep::detail {

/// How many forward passes a pipeline stage runs before it takes one forward and one backward pass
/// in turn. With one for each later stage, it waits for every message to cross the link. A second
/// gives it work meanwhile, and costs the activations of those micro-batches.
inline std::size_t forwards_ahead(std::size_t later_stages, bool overlaps_messages) {
  return later_stages * (overlaps_messages ? 2 : 1);
}

/// All that differs between DDP (stage 0) and the stages of ZeRO.
struct Policy {
  int stage = 0;
  DType compute = DType::float32;  ///< The model's own type, and that of the master weights.
  ShardOptions options{};
  /// Set by `DDP`, which leaves the optimizer alone: that reads and clips each parameter's `grad()`
  /// as on one thread, and it is for the user to call `sync_grads`.
  bool ddp = false;

  bool shards_optimizer() const { return stage >= 1; }
  bool shards_gradients() const { return stage >= 2; }
  bool shards_parameters() const { return stage >= 3; }

  bool mixed() const { return options.precision != Precision::full; }
  bool offloads() const { return !options.offload.empty(); }

  DType weight_type() const {
    if (!mixed()) {
      return compute;
    }
    return options.precision == Precision::bf16 ? DType::bfloat16 : DType::float16;
  }
  DType gradient_type() const { return options.half_grads ? weight_type() : compute; }

  /// Whether a layer has to be gathered or widened before it can run, and so is resharded after.
  bool reshards() const { return shards_parameters() || mixed(); }

  /// Whether the optimizer steps a copy of its own. At stage 3 the shard is that copy.
  bool keeps_master(bool frozen) const {
    return mixed() || (!frozen && shards_optimizer() && !shards_parameters());
  }

  /// Whether a step's first gradient can be formed where the sum is kept.
  bool forms_in_place(std::size_t world) const {
    return world == 1 && gradient_type() == compute && !(offloads() && shards_parameters());
  }

  bool overlaps(bool remote) const {
    if (options.overlap == Overlap::automatic) {
      return remote || (offloads() && shards_parameters());
    }
    return options.overlap == Overlap::on;
  }

  /// Whether a pipeline's messages travel while its stages compute. See `forwards_ahead`.
  bool overlaps_messages(bool remote) const {
    return options.overlap == Overlap::automatic ? remote : options.overlap == Overlap::on;
  }

  void validate() const {
    if (stage < 0 || stage > 3) {
      fail("the ZeRO stage is ", stage, ", but must be 1, 2 or 3, or 0 for plain data parallelism");
    }
    if (ddp && (mixed() || offloads())) {
      fail("DDP leaves the optimizer alone, so it has no master weights to keep or state to ",
           "offload. Use ShardedOptimizer at stage 0 for those");
    }
    if (mixed() && compute != DType::float32) {
      fail(weight_type(), " precision needs a float32 model, but this one is ", compute);
    }
    if (options.half_grads && !mixed()) {
      fail("half_grads needs the precision bf16 or fp16");
    }
    if (options.bucket_bytes == 0) {
      fail("bucket_bytes is 0, but must be at least 1");
    }
  }

  /// What every rank must have alike, one to a line.
  std::string describe() const {
    return concat("stage = ", stage, "\nweights = ", weight_type(),
                  "\ngradients = ", gradient_type(), "\nbucket_bytes = ", options.bucket_bytes,
                  "\nno_sync = ", options.no_sync, "\n");
  }
};

}  // namespace lockstep::detail
