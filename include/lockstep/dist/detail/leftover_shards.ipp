#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/dist/detail/channel.hpp"
#include "lockstep/dist/detail/leftover_shards.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Assemble assembler(const WeightShard& shard, std::size_t first, Group& shards) {
  return [shard, first, &shards](Range range, void* out, const std::string& label) {
    shard.all_gather(shards, {first + range.begin, first + range.end}, out, label);
  };
}

LOCKSTEP_INLINE void LeftoverShards::keep(const FlatWeights& flat, Group& shards,
                                          const std::shared_ptr<Disk>& disk) {
  const WeightShard shard = flat.full_precision();
  for (const auto& [parameter, range] : flat.layout().segments) {
    if (shard.chunks.empty() || shards.size() == 1) {
      disk_ = disk;
      load_from(parameter,
                std::make_shared<Reader>(
                    Reader{parameter.name(), shard.buffer.at(0).dtype, shard.buffer, range.begin}));
    } else {
      keep(parameter, assembler(shard, range.begin, shards), disk);
    }
  }
}

LOCKSTEP_INLINE void LeftoverShards::keep(const Parameter& parameter, Assemble assemble,
                                          const std::shared_ptr<Disk>& disk) {
  disk_ = disk;
  const auto reader = std::make_shared<Reader>(Reader{parameter.name(), parameter.dtype()});
  reader->shards = weak_from_this();
  reader->entry = entries_.size();
  entries_.push_back(
      {parameter.name(), parameter.dtype(), stored_size(parameter), std::move(assemble), reader});
  load_from(parameter, reader);
}

LOCKSTEP_INLINE bool LeftoverShards::needed() const {
  return any_where(entries_, [](const Entry& entry) { return !entry.reader.expired(); });
}

LOCKSTEP_INLINE void LeftoverShards::gather_needed() {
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

LOCKSTEP_INLINE void LeftoverShards::Reader::read(Range range, DType to, std::byte* out) const {
  const std::shared_ptr<LeftoverShards> alive = shards.lock();
  if (!buffer && !alive) {
    fail("parameter ", name, " was in shards when its ranks ended with an error, so its values ",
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

LOCKSTEP_INLINE void LeftoverShards::load_from(const Parameter& parameter,
                                               const std::shared_ptr<Reader>& reader) {
  load_lazily(parameter, [reader](Range part, DType dtype, void* out) {
    reader->read(part, dtype, static_cast<std::byte*>(out));
  });
  state_of(parameter).source.shards = reader->shards;
  state_of(parameter).source.gives_words = packing_of(parameter).packed();
}

LOCKSTEP_INLINE void LeftoverShards::all_gather(const Entry& entry, Range window, void* out) {
  entry.assemble(
      window, out,
      "parameter " + entry.name + ", which is in shards: read it on every rank, or after launch");
}

LOCKSTEP_INLINE void LeftoverShards::gather_whole(const Entry& entry) const {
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

}  // namespace lockstep::detail
