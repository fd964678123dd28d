#pragma once

// The weights of one flat buffer, in up to three places:
//
//   stored     what the model keeps between uses: all of it, or at stage 3 this rank's chunk
//   unsharded  what the parameters are views of. It is `stored` itself, unless that is a chunk or
//              has 16 bits; then it exists only while the layer runs.
//   master     what the optimizer steps, if that is not `stored`

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/comm/group.hpp"
#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/dist/detail/policy.hpp"

namespace lockstep::detail {

/// Weights are copied between ranks this many elements at a time, to bound the temporary memory.
inline constexpr std::size_t transfer_window = std::size_t{1} << 16U;

/// This rank's part of a flat buffer at full precision. Copies refer to the same elements.
struct WeightShard {
  Buffer buffer;
  Range range;                ///< Which of the flat buffer's elements it has.
  std::vector<Range> chunks;  ///< By rank. Empty if every rank has all the elements.

  /// All-gathers the elements `window` of the flat buffer into `out`. `name` is for errors.
  void all_gather(Group& group, Range window, void* out, const std::string& name) const;
};

class FlatWeights {
 public:
  FlatWeights(Layout layout, const Policy& policy, std::size_t rank, std::shared_ptr<Disk> disk);

  const Layout& layout() const { return layout_; }

  /// Makes a parameter a view of the unsharded buffer, which frees the memory it had.
  void bind(const Segment& segment) const;

  /// The part of a parameter that this rank's optimizer updates.
  Piece piece(const Segment& segment) const;

  /// The master weights if there are any, and otherwise `stored`.
  WeightShard full_precision() const;

  /// Copies the master weights to the model's, after something other than a step has set them.
  void copy_from_master() const;

  /// Gives a buffer that began frozen the master weights that training needs.
  void make_trainable();

  /// Redistributes the weights into new `chunks`. Every rank must call it.
  void redistribute(std::vector<Range> chunks, Group& group, const std::string& name);

  /// Stages 1 and 2: the all-gather that brings every rank's updated chunk into `stored`.
  Group::Gathered updated_chunks() const;

  // Unsharding has three steps: `allocate` the full buffer; at stage 3, run the all-gather that
  // `shards` describes; and `widen` 16-bit weights to float32. Those are gathered into the second
  // half of the buffer, so that they can be widened in place.

  void allocate() const { unsharded_->acquire(); }

  Group::Gathered shards() const;
  void widen() const;

  void reshard() const { unsharded_->release(); }

  void count(MemoryBytes& total) const;

 private:
  Range chunk() const { return layout_.chunks[rank_]; }
  /// The elements that this rank's optimizer updates, which are those of `master_`.
  Range stepped() const { return policy_.shards_optimizer() ? chunk() : layout_.whole(); }
  /// The elements of `stored_`.
  Range kept() const { return policy_.shards_parameters() ? chunk() : layout_.whole(); }

  Buffer make_stored() const;
  Buffer make_master() const;

  /// Copies `stepped().size()` elements, converting their dtype.
  void copy(Address from, Address to) const;

  std::byte* gather_target() const;

  Layout layout_;
  const Policy& policy_;
  std::size_t rank_;
  std::shared_ptr<Disk> disk_;
  Buffer stored_;
  Buffer master_;
  std::shared_ptr<Storage> unsharded_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/flat_weights.ipp"
#endif
