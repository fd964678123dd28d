#pragma once

#include <array>
#include <span>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/windowed_pass.hpp"
#include "lockstep/dist/detail/channel.hpp"
#include "lockstep/dist/detail/flat_weights.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void WeightShard::all_gather(Group& group, Range window, void* out,
                                             const std::string& name) const {
  const DType dtype = buffer.at(0).dtype;
  const Range mine = overlap(range, window);
  std::byte* place = static_cast<std::byte*>(out) + (mine.begin - window.begin) * size_of(dtype);
  if (!mine.empty()) {
    buffer.at(mine.begin - range.begin).read(place, mine.size());
  }
  if (!chunks.empty()) {
    std::vector<Range> bounds;
    bounds.reserve(chunks.size());
    for (const Range chunk : chunks) {
      bounds.push_back(within(chunk, window));
    }
    group.all_gather(std::array{Group::Gathered{place, out, bounds}}, dtype, name, caller());
  }
}

LOCKSTEP_INLINE FlatWeights::FlatWeights(Layout layout, const Policy& policy, std::size_t rank,
                                         std::shared_ptr<Disk> disk)
    : layout_(std::move(layout)), policy_(policy), rank_(rank), disk_(std::move(disk)) {
  for (const Segment& segment : layout_.segments) {
    if (policy.mixed() && packing_of(segment.parameter).packed()) {
      fail("parameter ", segment.parameter.name(), " is held as ",
           name_of(packing_of(segment.parameter).type), ", which needs Precision::full");
    }
  }
  stored_ = make_stored();
  if (policy.keeps_master(layout_.frozen)) {
    master_ = make_master();
  }
  unsharded_ = policy.reshards() ? std::make_shared<Storage>(
                                       layout_.size() * size_of(policy.compute), Category::params)
                                 : stored_.storage();
}

LOCKSTEP_INLINE void FlatWeights::bind(const Segment& segment) const {
  Values& values = Access::values(segment.parameter);
  values.storage = unsharded_;
  values.offset = segment.range.begin;
  values.sharded = policy_.shards_optimizer() || policy_.mixed();
}

LOCKSTEP_INLINE Piece FlatWeights::piece(const Segment& segment) const {
  const Range part = overlap(segment.range, stepped());
  const Address stored = stored_.at(part.begin - kept().begin);
  return {.range = within(stepped(), segment.range),
          .replicated = !policy_.shards_optimizer(),
          .weights = master_ ? master_.at(part.begin - stepped().begin) : stored,
          .model_copy = master_ ? stored : Address{},
          .grads = {}};
}

LOCKSTEP_INLINE WeightShard FlatWeights::full_precision() const {
  const bool is_chunk = master_ ? policy_.shards_optimizer() : policy_.shards_parameters();
  return {master_ ? master_ : stored_, is_chunk ? chunk() : layout_.whole(),
          is_chunk ? layout_.chunks : std::vector<Range>{}};
}

LOCKSTEP_INLINE void FlatWeights::copy_from_master() const {
  if (master_) {
    copy(master_.at(0), stored_.at(stepped().begin - kept().begin));
  }
}

LOCKSTEP_INLINE void FlatWeights::make_trainable() {
  if (!master_ && policy_.keeps_master(false)) {
    master_ = make_master();
    copy(stored_.at(stepped().begin - kept().begin), master_.at(0));
  }
}

LOCKSTEP_INLINE void FlatWeights::redistribute(std::vector<Range> chunks, Group& group,
                                               const std::string& name) {
  const WeightShard before = full_precision();
  layout_.chunks = std::move(chunks);
  stored_ = policy_.shards_parameters() ? make_stored() : stored_;
  master_ = master_ ? make_master() : Buffer();
  if (before.chunks.empty()) {
    return;
  }
  const WeightShard after = full_precision();
  const std::size_t width = size_of(policy_.compute);
  const Scratch<std::byte> values(transfer_window * width);
  for_each_window(layout_.whole(), transfer_window, [&](Range window) {
    before.all_gather(group, window, values.data(), name);
    if (const Range mine = overlap(window, after.range); !mine.empty()) {
      after.buffer.at(mine.begin - after.range.begin)
          .write(values.data() + (mine.begin - window.begin) * width, mine.size());
    }
  });
  copy_from_master();
}

LOCKSTEP_INLINE Group::Gathered FlatWeights::updated_chunks() const {
  return {stored_.at(chunk().begin).memory, stored_.at(0).memory, layout_.chunks};
}

LOCKSTEP_INLINE Group::Gathered FlatWeights::shards() const {
  const Address mine = stored_.at(0);
  if (mine.disk == nullptr) {
    return {mine.memory, gather_target(), layout_.chunks};
  }
  std::byte* place = gather_target() + chunk().begin * size_of(mine.dtype);
  mine.read(place, chunk().size());
  return {place, gather_target(), layout_.chunks};
}

LOCKSTEP_INLINE void FlatWeights::widen() const {
  const std::byte* narrow = policy_.shards_parameters() ? gather_target() : stored_.at(0).memory;
  convert(narrow, policy_.weight_type(), unsharded_->data(), policy_.compute, layout_.size());
}

LOCKSTEP_INLINE void FlatWeights::count(MemoryBytes& total) const {
  stored_.count(total);
  master_.count(total);
  if (policy_.reshards()) {
    unsharded_->count(total);
  }
}

LOCKSTEP_INLINE Buffer FlatWeights::make_stored() const {
  return {kept().size(), policy_.weight_type(), Category::params,
          policy_.shards_parameters() ? disk_ : nullptr};
}

LOCKSTEP_INLINE Buffer FlatWeights::make_master() const {
  return {stepped().size(), policy_.compute, Category::optimizer, disk_};
}

LOCKSTEP_INLINE void FlatWeights::copy(Address from, Address to) const {
  WindowedPass(stepped(), {{.start = from, .writes = false}, {.start = to, .reads = false}})
      .run([&](Range window, std::span<std::byte* const> entries) {
        convert(entries[0], from.dtype, entries[1], to.dtype, window.size());
      });
}

LOCKSTEP_INLINE std::byte* FlatWeights::gather_target() const {
  return unsharded_->data() + (policy_.mixed() ? unsharded_->bytes() / 2 : 0);
}

}  // namespace lockstep::detail
