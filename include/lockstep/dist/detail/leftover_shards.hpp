#pragma once

// Trained weights outlive their sharded model. A destructor cannot communicate, and the whole model
// may not fit on one rank, so the shards stay where they are, with the group. Each parameter gets a
// loader that all-gathers it when it is first read. When the program returns, whatever any rank
// could still read is gathered for that rank, even if the others have destroyed their models.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/flat_weights.hpp"

namespace lockstep::detail {

/// Gives every rank some elements of a parameter, at full precision. The label is for errors.
using Assemble = LightFunction<void(Range range, void* out, const std::string& label)>;

/// For the parameter that starts at element `first` of a flat buffer.
inline Assemble assembler(const WeightShard& shard, std::size_t first, Group& shards) {
  return [shard, first, &shards](Range range, void* out, const std::string& label) {
    shard.all_gather(shards, {first + range.begin, first + range.end}, out, label);
  };
}

class LeftoverShards : public std::enable_shared_from_this<LeftoverShards> {
 public:
  explicit LeftoverShards(Group& group) : group_(group) {}

  Group& group() const { return group_; }

  /// Keeps a flat buffer's full-precision shard, and has its parameters load from the shards, which
  /// are spread over `shards`.
  void keep(const FlatWeights& flat, Group& shards, const std::shared_ptr<Disk>& disk) {
    const WeightShard shard = flat.full_precision();
    for (const auto& [parameter, range] : flat.layout().segments) {
      if (shard.chunks.empty() || shards.size() == 1) {
        disk_ = disk;
        load_from(parameter,
                  std::make_shared<Reader>(Reader{parameter.name(), shard.buffer.at(0).dtype,
                                                  shard.buffer, range.begin}));
      } else {
        keep(parameter, assembler(shard, range.begin, shards), disk);
      }
    }
  }

  /// Has a parameter load through `assemble`, which all ranks must call together.
  void keep(const Parameter& parameter, Assemble assemble, const std::shared_ptr<Disk>& disk) {
    disk_ = disk;
    const auto reader = std::make_shared<Reader>(Reader{parameter.name(), parameter.dtype()});
    reader->shards = weak_from_this();
    reader->entry = entries_.size();
    entries_.push_back(
        {parameter.name(), parameter.dtype(), stored_size(parameter), std::move(assemble), reader});
    load_from(parameter, reader);
  }

  /// Whether a parameter on this rank has yet to be read.
  bool needed() const {
    return any_where(entries_, [](const Entry& entry) { return !entry.reader.expired(); });
  }

  /// Gives each rank all of the parameters that it has yet to read. Every rank must call it.
  void gather_needed() {
    std::vector<std::int64_t> needed;
    needed.reserve(entries_.size());
    for (const Entry& entry : entries_) {
      needed.push_back(entry.reader.expired() ? 0 : 1);
    }
    group_.all_reduce_control(needed, Op::max, "the weights that outlive their shards", caller());
    for (std::size_t index = 0; index < entries_.size(); ++index) {
      if (needed[index] != 0) {
        gather_whole(entries_[index]);
      }
    }
    entries_.clear();
  }

 private:
  /// One parameter's way to its values. It lasts until they are read or the parameter is destroyed.
  struct Reader {
    std::string name;
    DType dtype;
    Buffer buffer{};  ///< Set once this rank has the whole parameter.
    std::size_t first = 0;
    std::weak_ptr<LeftoverShards> shards{};
    std::size_t entry = 0;

    void read(Range range, DType to, std::byte* out) const {
      const std::shared_ptr<LeftoverShards> alive = shards.lock();
      if (!buffer && !alive) {
        fail("parameter ", name,
             " was in shards when its ranks ended with an error, so its values ",
             "are lost. Build the model again, and load a checkpoint");
      }
      const Scratch<std::byte> values(std::min(range.size(), transfer_window) * size_of(dtype));
      for_each_window(range, transfer_window, [&](Range window) {
        if (buffer) {
          buffer.at(first + window.begin).read(values.data(), window.size());
        } else {
          all_gather(alive->entries_.at(entry), window, values.data());
        }
        convert(values.data(), dtype, out + (window.begin - range.begin) * size_of(to), to,
                window.size());
      });
    }
  };

  struct Entry {
    std::string name;
    DType dtype;
    std::size_t size;
    Assemble assemble;
    std::weak_ptr<Reader> reader;
  };

  static void load_from(const Parameter& parameter, const std::shared_ptr<Reader>& reader) {
    load_lazily(parameter, [reader](Range part, DType dtype, void* out) {
      reader->read(part, dtype, static_cast<std::byte*>(out));
    });
    state_of(parameter).source.shards = reader->shards;
    state_of(parameter).source.gives_words = packing_of(parameter).packed();
  }

  /// The label is what a rank that reads alone will see in its error.
  static void all_gather(const Entry& entry, Range window, void* out) {
    entry.assemble(
        window, out,
        "parameter " + entry.name + ", which is in shards: read it on every rank, or after launch");
  }

  void gather_whole(const Entry& entry) const {
    const DType dtype = entry.dtype;
    const std::shared_ptr<Reader> reader = entry.reader.lock();
    const Buffer whole(reader ? entry.size : 0, dtype, Category::params, disk_);
    const Scratch<std::byte> values(transfer_window * size_of(dtype));
    for_each_window({0, entry.size}, transfer_window, [&](Range window) {
      all_gather(entry, window, values.data());
      if (reader) {
        whole.at(window.begin).write(values.data(), window.size());
      }
    });
    if (reader) {
      reader->buffer = whole;
    }
  }

  Group& group_;
  std::shared_ptr<Disk> disk_;
  LightVector<Entry> entries_;
};

}  // namespace lockstep::detail
