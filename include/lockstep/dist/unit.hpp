#pragma once

// A unit is made usable before its layer's forward and backward, and put away after. Gathering from
// the other ranks, reading from disk and widening from 16 bits are all that one transition.

#include <cstddef>
#include <deque>
#include <list>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/dist/channel.hpp"
#include "lockstep/dist/gradients.hpp"
#include "lockstep/dist/weights.hpp"

namespace lockstep::detail {

class Unit {
 public:
  Unit(std::string name, std::size_t number, const std::vector<Layout>& layouts,
       const Policy& policy, Channel& channel, const std::shared_ptr<Disk>& disk)
      : name_(std::move(name)), number_(number), policy_(policy), channel_(channel) {
    const std::size_t rank = channel.group().rank();
    for (const Layout& layout : layouts) {
      weights_.emplace_back(layout, policy, rank, disk);
      if (!layout.frozen) {
        gradients_.emplace(weights_.back().layout(), policy, rank, disk);
      }
    }
  }
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;

  /// Parameters that are whole on this rank go back to being ordinary ones.
  ~Unit() {
    if (arrival_) {
      *arrival_ = {};  // Waits, without throwing, until nothing is writing to the buffers.
    }
    each_values([this](Values& values) {
      values.arriving = nullptr;
      values.sharded = values.sharded && policy_.reshards();
    });
  }

  const std::string& name() const { return name_; }
  const std::list<FlatWeights>& weights() const { return weights_; }
  /// Null if the unit has nothing to train.
  FlatGradients* gradients() { return gradients_ ? &*gradients_ : nullptr; }

  /// Starts making the weights usable, if nothing has yet.
  void request() {
    if (requested_ || !policy_.reshards() || weights_.empty()) {
      return;
    }
    await();
    for (const FlatWeights& flat : weights_) {
      flat.allocate();
    }
    requested_ = true;
    if (!policy_.shards_parameters()) {
      widen();
      return;
    }
    channel_.give({Cue::Kind::gather, number_});
    expect(std::make_shared<Request>(channel_.start([this](Group& group, Where where) {
      std::vector<Group::Gathered> parts;
      for (const FlatWeights& flat : weights_) {
        parts.push_back(flat.shards());
      }
      group.all_gather(parts, policy_.weight_type(), "the weights of " + name_, where);
      widen();
    })));
  }

  /// Keeps the weights usable until the matching `release`.
  void acquire() {
    request();
    await();
    ++users_;
  }

  void release() {
    if (users_ > 0 && --users_ == 0) {
      put_away();
    }
  }

  /// Forgets a request that no call took up.
  void withdraw() {
    if (requested_ && users_ == 0) {
      await();
      put_away();
    }
  }

  /// Puts the weights away whoever is using them, because they are about to change.
  void invalidate() {
    await();
    users_ = 0;
    put_away();
  }

  /// Makes any use of the parameters wait for `arrival`, which is writing them.
  void expect(const std::shared_ptr<Request>& arrival) {
    if (channel_.overlaps()) {
      arrival_ = arrival;
      each_values([this](Values& values) { values.arriving = [this] { await(); }; });
    }
  }

  void count(MemoryBytes& total) const {
    for (const FlatWeights& flat : weights_) {
      flat.count(total);
    }
    if (gradients_) {
      gradients_->count(total);
    }
  }

 private:
  template <class Visit>
  void each_values(const Visit& visit) const {
    for (const FlatWeights& flat : weights_) {
      for (const Segment& segment : flat.layout().segments) {
        visit(Access::values(segment.parameter));
      }
    }
  }

  void await() {
    if (const std::shared_ptr<Request> arrival = std::exchange(arrival_, nullptr)) {
      arrival->wait();
    }
  }

  void widen() const {
    for (const FlatWeights& flat : weights_) {
      flat.widen();
    }
  }

  void put_away() {
    if (std::exchange(requested_, false)) {
      for (const FlatWeights& flat : weights_) {
        flat.put_away();
      }
    }
  }

  std::string name_;
  std::size_t number_;
  const Policy& policy_;
  Channel& channel_;
  std::list<FlatWeights> weights_;
  std::optional<FlatGradients> gradients_;
  bool requested_ = false;
  std::size_t users_ = 0;
  std::shared_ptr<Request> arrival_;
};

using Units = std::deque<Unit>;

}  // namespace lockstep::detail
