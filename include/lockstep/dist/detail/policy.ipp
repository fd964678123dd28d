#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/policy.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::size_t forwards_ahead(std::size_t later_stages, bool overlaps_messages) {
  return later_stages * (overlaps_messages ? 2 : 1);
}

LOCKSTEP_INLINE DType Policy::weight_type() const {
  if (!mixed()) {
    return compute;
  }
  return options.precision == Precision::bf16 ? DType::bfloat16 : DType::float16;
}

LOCKSTEP_INLINE bool Policy::keeps_master(bool frozen) const {
  return mixed() || (!frozen && shards_optimizer() && !shards_parameters());
}

LOCKSTEP_INLINE bool Policy::writes_sum_directly(std::size_t world) const {
  return world == 1 && gradient_type() == compute && !(offloads() && shards_parameters());
}

LOCKSTEP_INLINE bool Policy::overlaps(bool remote) const {
  if (options.overlap == Overlap::automatic) {
    return remote || (offloads() && shards_parameters());
  }
  return options.overlap == Overlap::on;
}

LOCKSTEP_INLINE bool Policy::overlaps_messages(bool remote) const {
  return options.overlap == Overlap::automatic ? remote : options.overlap == Overlap::on;
}

LOCKSTEP_INLINE void Policy::validate() const {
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
  if (options.islands > most_islands) {
    fail("islands is ", static_cast<std::ptrdiff_t>(options.islands), ", but must be 1 to ",
         most_islands);
  }
  if (options.compress && (options.islands == 0 || gradient_type() != DType::float32)) {
    fail("compress needs islands, and gradients in float32");
  }
  if (options.bucket_bytes == 0) {
    fail("bucket_bytes is 0, but must be at least 1");
  }
}

LOCKSTEP_INLINE std::string Policy::describe() const {
  return concat("stage = ", stage, "\nweights = ", weight_type(), "\ngradients = ", gradient_type(),
                "\nbucket_bytes = ", options.bucket_bytes, "\nno_sync = ", options.no_sync.value,
                "\nislands = ", options.islands.value, "\ncompress = ", options.compress, "\n");
}

}  // namespace lockstep::detail
