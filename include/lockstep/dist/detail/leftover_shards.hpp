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

#include "lockstep/dist/detail/flat_weights.hpp"

namespace lockstep::detail {

class LeftoverShards : public std::enable_shared_from_this<LeftoverShards> {
 public:
  explicit LeftoverShards(Group& group) : group_(group) {}

  Group& group() const { return group_; }

  /// Keeps a flat buffer's full-precision shard, and has its parameters load from the shards.
  void keep(const FlatWeights& flat, const std::shared_ptr<Disk>& disk) {
    const auto shard = std::make_shared<const WeightShard>(flat.full_precision());
    const bool whole = shard->chunks.empty() || group_.size() == 1;
    disk_ = disk;
    for (const auto& [parameter, range] : flat.layout().segments) {
      const auto reader =
          std::make_shared<Reader>(Reader{parameter.name(), shard->buffer.at(0).dtype});
      if (whole) {
        reader->buffer = shard->buffer;
        reader->first = range.begin;
      } else {
        reader->shards = weak_from_this();
        reader->entry = entries_.size();
        entries_.push_back({parameter.name(), shard, range, reader});
      }
      load_lazily(parameter, [reader](Range part, DType dtype, void* out) {
        reader->read(part, dtype, static_cast<std::byte*>(out));
      });
      state_of(parameter).source.shards = reader->shards;
      state_of(parameter).source.gives_words = packing_of(parameter).packed();
    }
  }

  /// Whether a parameter on this rank has yet to be read.
  bool needed() const {
    return std::any_of(entries_.begin(), entries_.end(),
                       [](const Entry& entry) { return !entry.reader.expired(); });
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
          alive->all_gather(alive->entries_.at(entry), window, values.data());
        }
        convert(values.data(), dtype, out + (window.begin - range.begin) * size_of(to), to,
                window.size());
      });
    }
  };

  struct Entry {
    std::string name;
    std::shared_ptr<const WeightShard> shard;
    Range place;  ///< Within the flat buffer.
    std::weak_ptr<Reader> reader;
  };

  /// The label is what a rank that reads alone will see in its error.
  void all_gather(const Entry& entry, Range window, void* out) const {
    entry.shard->all_gather(
        group_, {entry.place.begin + window.begin, entry.place.begin + window.end}, out,
        "parameter " + entry.name + ", which is in shards: read it on every rank, or after launch");
  }

  void gather_whole(const Entry& entry) const {
    const DType dtype = entry.shard->buffer.at(0).dtype;
    const std::shared_ptr<Reader> reader = entry.reader.lock();
    const Buffer whole(reader ? entry.place.size() : 0, dtype, Category::params, disk_);
    const Scratch<std::byte> values(transfer_window * size_of(dtype));
    for_each_window({0, entry.place.size()}, transfer_window, [&](Range window) {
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
  std::vector<Entry> entries_;
};

}  // namespace lockstep::detail
