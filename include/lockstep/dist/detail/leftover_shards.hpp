#pragma once

// Keeps trained weights readable after their `ShardedModel` is destroyed. A destructor cannot
// communicate, and the whole model may not fit on one rank, so the shards stay where they are, with
// the group. Each parameter gets a loader that all-gathers it when it is first read. When the
// program returns, whatever any rank could still read is gathered for that rank, even if the others
// have destroyed their models.

#include <cstddef>
#include <memory>
#include <string>

#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/flat_weights.hpp"

namespace lockstep::detail {

/// Gives every rank some elements of a parameter, at full precision. The label is for errors.
using Assemble = LightFunction<void(Range range, void* out, const std::string& label)>;

/// The `Assemble` of the parameter that starts at element `first` of a flat buffer.
Assemble assembler(const WeightShard& shard, std::size_t first, Group& shards);

class LeftoverShards : public std::enable_shared_from_this<LeftoverShards> {
 public:
  explicit LeftoverShards(Group& group) : group_(group) {}

  Group& group() const { return group_; }

  /// Keeps a flat buffer's full-precision shard, and has its parameters load from the shards, which
  /// are spread over `shards`.
  void keep(const FlatWeights& flat, Group& shards, const std::shared_ptr<Disk>& disk);

  /// Has a parameter load through `assemble`, which all ranks must call together.
  void keep(const Parameter& parameter, Assemble assemble, const std::shared_ptr<Disk>& disk);

  /// Whether a parameter on this rank has yet to be read.
  bool needed() const;

  /// Gives each rank all of the parameters that it has yet to read. Every rank must call it.
  void gather_needed();

 private:
  /// Loads one parameter's values. It lives until they are read or the parameter is destroyed.
  struct Reader {
    std::string name;
    DType dtype;
    Buffer buffer{};  ///< Set once this rank has the whole parameter.
    std::size_t first = 0;
    std::weak_ptr<LeftoverShards> shards{};
    std::size_t entry = 0;

    void read(Range range, DType to, std::byte* out) const;
  };

  struct Entry {
    std::string name;
    DType dtype;
    std::size_t size;
    Assemble assemble;
    std::weak_ptr<Reader> reader;
  };

  static void load_from(const Parameter& parameter, const std::shared_ptr<Reader>& reader);

  /// Its label explains the mistake, if a rank reads the parameter without the others.
  static void all_gather(const Entry& entry, Range window, void* out);

  void gather_whole(const Entry& entry) const;

  Group& group_;
  std::shared_ptr<Disk> disk_;
  LightVector<Entry> entries_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/leftover_shards.ipp"
#endif
