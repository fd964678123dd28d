#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

namespace lockstep {
namespace detail {

class IslandHooks;
class ShardState;

std::unique_ptr<IslandHooks> make_islands(ShardState& model);

/// Reads and assigns as a `T`. Giving it a value also names the code of islands, so a program that
/// gives none does not compile that code.
template <class T>
struct IslandOption {
  IslandOption() = default;
  IslandOption(T given) : value(given), make(&make_islands) {}

  operator T() const { return value; }

  T value{};
  std::unique_ptr<IslandHooks> (*make)(ShardState&) = nullptr;
};

}  // namespace detail

/// How the model's weights are held and sent. The 16-bit ones keep float32 master weights.
enum class Precision : std::uint8_t { full, bf16, fp16 };

/// Whether a helper thread communicates while the rank computes. That pays when there is a network
/// or a disk to wait for, which is when `automatic` does it. A pipeline overlaps its messages by
/// keeping more micro-batches in flight, which `automatic` does between processes.
/// A stage with L stages after it then keeps the activations of at most 2L + 1 micro-batches, and
/// otherwise of L + 1.
enum class Overlap : std::uint8_t { automatic, on, off };

/// Only `precision`, `half_grads`, `no_sync`, `islands` and `compress` can change the result's
/// bits.
struct ShardOptions {
  Precision precision = Precision::full;
  /// Holds and sends gradients in the 16-bit precision too, as the ZeRO paper does.
  bool half_grads = false;
  /// A folder for the optimizer's state and, at stage 3, the parameter and gradient shards.
  /// Runs can share the folder, and leave no file in it.
  std::string offload{};
  /// Layers' gradients are reduced together until they come to this much.
  std::size_t bucket_bytes = std::size_t{512} << 10U;
  Overlap overlap = Overlap::automatic;
  /// One island for each data-parallel rank, so that the bits depend on the world size.
  detail::IslandOption<bool> no_sync{};
  /// For a pipeline: each layer's share of the time, by which the stages are balanced. By default
  /// it is the number of the layer's weights, without those of embeddings.
  std::vector<double> layer_costs{};
  /// For slow links: micro-batch m belongs to island m % islands, and each island's gradients are
  /// summed before any is sent. ZeRO then shards only among the ranks that run an island together.
  detail::IslandOption<std::size_t> islands{};
  /// Islands send 8 bits for each number, and add the rounding error to their next message.
  bool compress = false;
  /// The bytes beyond its plan that this process may use, so that faster machines can take over
  /// islands from slower ones. With 0, islands stay dealt evenly.
  std::size_t spare_memory = 0;
};

/// How `shard` divides a model between the ranks.
struct Sharding {
  /// Each rank keeps only its share of: at 1, the optimizer's state; at 2, the gradients too; at 3,
  /// the parameters too. Stage 0 divides nothing, as `DDP`.
  int stage = 3;
  ShardOptions options{};
};

}  // namespace lockstep
