#pragma once

// Keeps a model's buffers the same on every rank. Buffers, such as BatchNorm's running statistics,
// change in two ways. `update_buffer` queues a change, so the ranks can run in parallel and then
// all apply every change, in micro-batch order. Any other write is detected after forward, and
// broadcast from the rank that made it.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/comm/group.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/nn/module.hpp"

namespace lockstep::detail {

class ReplicatedBuffers {
 public:
  /// Gives every rank the buffers of `modules` that rank 0 of `all` has.
  ReplicatedBuffers(const LightVector<Named<Module*>>& modules, Group& group, Group& all);
  ReplicatedBuffers(const ReplicatedBuffers&) = delete;
  ReplicatedBuffers& operator=(const ReplicatedBuffers&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only undefined tensors throw, and it holds none.
  ~ReplicatedBuffers() { detach(); }

  /// Whether a forward pass in training has been seen to write to one of them.
  bool& written_by_forward() { return written_by_forward_; }

  /// The buffers that any rank has written to or replaced since the last `settle`. A dry run finds
  /// none, because it runs one rank at a time and so cannot have the ranks take turns.
  std::vector<std::size_t> written();

  /// Fetches rank `root`'s values of those buffers. They take effect at `accept` or `settle`, so
  /// that a backward pass that is still to come sees what its forward pass did.
  void fetch_written(std::size_t root);

  void accept();

  /// Accepts what was fetched, and records the buffers' versions, against which `written` compares.
  void settle();

  /// Takes from rank 0 whatever any rank has written, and then applies all ranks' updates.
  void synchronise();

  /// Makes them ordinary buffers again, without touching the modules, which may be gone.
  void detach();

 private:
  struct Entry {
    std::string name;
    Tensor* tensor;   ///< The module's member, to which forward may assign.
    Tensor original;  ///< What that was when the model was sharded.
    Tensor known;     ///< What it was at the last `settle`.
    std::uint64_t version = 0;
    Tensor fetched{};
  };

  /// An update is sent as these fields, followed by the `count` values of its term.
  enum Field : std::uint8_t { micro_batch, buffer, first, count, keep, fields };

  /// Only `root` need know the type and the shape.
  void broadcast(Tensor& tensor, std::size_t root, const std::string& name);

  /// Takes this model's updates out of the thread's queue.
  std::vector<double> take_updates() const;

  /// Concatenates all ranks' numbers in rank order. Their lengths may differ.
  std::vector<double> all_gather(const std::vector<double>& mine);

  void apply_in_order(const std::vector<double>& packed) const;

  Group& group_;
  LightVector<Entry> entries_;
  bool written_by_forward_ = false;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/buffers.ipp"
#endif
