#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace lockstep {

/// How the model's weights are held and sent. The 16-bit ones keep float32 master weights.
enum class Precision : std::uint8_t { full, bf16, fp16 };

/// Whether a helper thread communicates while the rank computes. That pays when there is a network
/// or a disk to wait for, which is when `automatic` does it. A pipeline overlaps its messages by
/// keeping more micro-batches in flight, which `automatic` does between processes.
enum class Overlap : std::uint8_t { automatic, on, off };

/// Only `precision`, `half_grads` and `no_sync` can change the bits of the result.
struct ShardOptions {
  Precision precision = Precision::full;
  /// Holds and sends gradients in the 16-bit precision too, as the ZeRO paper does.
  bool half_grads = false;
  /// A folder for the optimizer's state and, at stage 3, the parameter and gradient shards.
  std::string offload{};
  /// Layers' gradients are reduced together until they come to this much.
  std::size_t bucket_bytes = std::size_t{512} << 10U;
  Overlap overlap = Overlap::automatic;
  /// For slow links: reduces once a step, not once a round. Each rank then holds all gradients,
  /// and the bits depend on the world size.
  bool no_sync = false;
  /// For a pipeline: each layer's share of the time, by which the stages are balanced. By default
  /// it is the number of the layer's weights, without those of embeddings.
  std::vector<double> layer_costs{};
};

/// How `shard` divides a model between the ranks.
struct Sharding {
  /// Each rank keeps only its share of: at 1, the optimizer's state; at 2, the gradients too; at 3,
  /// the parameters too. Stage 0 divides nothing, as `DDP`.
  int stage = 3;
  ShardOptions options{};
};

}  // namespace lockstep
