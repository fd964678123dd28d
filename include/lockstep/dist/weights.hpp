#pragma once

// The weights of one flat buffer, in up to three places:
//
//   held     what the model keeps between uses: all of it, or at stage 3 this rank's chunk
//   working  what the parameters are views of. It is `held` itself, unless that is sharded or has
//            16 bits; then it exists only while the layer runs.
//   master   what the optimizer steps, if that is not `held`

#include <cstddef>
#include <memory>
#include <utility>

#include "lockstep/comm/group.hpp"
#include "lockstep/core/windowed_pass.hpp"
#include "lockstep/dist/detail/layout.hpp"
#include "lockstep/dist/detail/policy.hpp"
#include "lockstep/optim/placement.hpp"

namespace lockstep::detail {

class FlatWeights {
 public:
  FlatWeights(Layout layout, const Policy& policy, std::size_t rank,
              const std::shared_ptr<Disk>& disk)
      : layout_(std::move(layout)),
        policy_(policy),
        chunk_(layout_.chunks[rank]),
        stepped_(policy.shards_optimizer() ? chunk_ : layout_.whole()),
        kept_(policy.shards_parameters() ? chunk_ : layout_.whole()),
        held_(kept_.size(), policy.weight_type(), Category::params,
              policy.shards_parameters() ? disk : nullptr),
        working_(held_.storage()) {
    if (policy.keeps_master(layout_.frozen)) {
      master_ = Buffer(stepped_.size(), policy.compute, Category::optimizer, disk);
    }
    if (policy.reshards()) {
      working_ =
          std::make_shared<Storage>(layout_.size() * size_of(policy.compute), Category::params);
    }
  }

  const Layout& layout() const { return layout_; }

  /// Makes a parameter a view of the working buffer, which frees the memory it had.
  void bind(const Segment& segment) const {
    Values& values = Access::values(segment.parameter);
    values.storage = working_;
    values.offset = segment.range.begin;
    values.sharded = policy_.shards_optimizer() || policy_.mixed();
  }

  /// The part of a parameter that this rank steps.
  Piece piece(const Segment& segment) const {
    const Range part = overlap(segment.range, stepped_);
    const Address held = held_.at(part.begin - kept_.begin);
    return {.range = within(stepped_, segment.range),
            .replicated = !policy_.shards_optimizer(),
            .weights = master_ ? master_.at(part.begin - stepped_.begin) : held,
            .model_copy = master_ ? held : Address{},
            .grads = {}};
  }

  /// Copies the master weights to the model's, after something other than a step has set them.
  void copy_from_master() const {
    if (!master_) {
      return;
    }
    WindowedPass(stepped_, {{.start = master_.at(0), .writes = false},
                            {.start = held_.at(stepped_.begin - kept_.begin), .reads = false}})
        .run([&](Range window, std::span<std::byte* const> entries) {
          convert(entries[0], policy_.compute, entries[1], policy_.weight_type(), window.size());
        });
  }

  /// Stages 1 and 2: the all-gather that brings every rank's updated chunk into `held`.
  Group::Gathered updated_chunks() const {
    return {held_.at(chunk_.begin).memory, held_.at(0).memory, layout_.chunks};
  }

  // Making the weights usable is `allocate`; at stage 3, the all-gather that `shards` describes;
  // and `widen`. Weights of 16 bits are gathered into the second half of the working buffer.

  void allocate() const { working_->acquire(); }

  Group::Gathered shards() const {
    const Address mine = held_.at(0);
    if (mine.disk == nullptr) {
      return {mine.memory, landing(), layout_.chunks};
    }
    std::byte* place = landing() + chunk_.begin * size_of(mine.dtype);
    mine.read(place, chunk_.size());
    return {place, landing(), layout_.chunks};
  }

  void widen() const {
    const std::byte* narrow = policy_.shards_parameters() ? landing() : held_.at(0).memory;
    convert(narrow, policy_.weight_type(), working_->data(), policy_.compute, layout_.size());
  }

  void put_away() const { working_->release(); }

  void count(MemoryBytes& total) const {
    held_.count(total);
    master_.count(total);
    if (policy_.reshards()) {
      working_->count(total);
    }
  }

 private:
  std::byte* landing() const {
    return working_->data() + (policy_.mixed() ? working_->bytes() / 2 : 0);
  }

  Layout layout_;
  const Policy& policy_;
  Range chunk_;
  Range stepped_;  // What `master_` covers.
  Range kept_;     // What `held_` covers.
  Buffer held_;
  Buffer master_;
  std::shared_ptr<Storage> working_;
};

}  // namespace lockstep::detail
