#pragma once

// A unit is unsharded before its layer's forward and backward, and resharded after each. Gathering
// from the other ranks, reading from disk and widening from 16 bits are all that one transition.

#include <algorithm>
#include <cstddef>
#include <deque>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/flat_gradients.hpp"
#include "lockstep/dist/detail/flat_weights.hpp"

namespace lockstep::detail {

/// Parameters that lie end to end, and are cut into one chunk for each rank.
struct Flat {
  explicit Flat(FlatWeights flat_weights) : weights(std::move(flat_weights)) {}

  const LightVector<Segment>& segments() const { return weights.layout().segments; }

  bool trainable() const {
    return any_where(segments(),
                     [](const Segment& segment) { return !segment.parameter.frozen(); });
  }

  FlatWeights weights;
  std::unique_ptr<FlatGradients> gradients;  ///< Null while there is nothing to train.
};

class Unit {
 public:
  Unit(std::string name, std::size_t number, const LightVector<Layout>& layouts,
       const Policy& policy, Channel& channel, const std::shared_ptr<Disk>& disk)
      : name_(std::move(name)), number_(number), policy_(policy), channel_(channel) {
    for (const Layout& layout : layouts) {
      flats_.emplace_back(FlatWeights(layout, policy, channel.shards().rank(), disk));
    }
  }
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): only undefined tensors throw, and it holds none.
  ~Unit() {
    if (arrival_) {
      *arrival_ = {};  // Waits, without throwing, until nothing is writing to the buffers.
    }
    each_parameter([](const Parameter& parameter) {
      Access::values(parameter).arriving = nullptr;
      Access::values(parameter).fetch = nullptr;
    });
  }

  const std::string& name() const { return name_; }
  /// One for the parameters that were trainable when the model was sharded, and one for the rest.
  std::list<Flat>& flats() { return flats_; }
  const std::list<Flat>& flats() const { return flats_; }
  bool in_use() const { return users_ > 0; }

  /// During backward: the number of the last node that will add to the unit's gradients.
  std::size_t first_use() const {
    std::size_t first = never;
    each_parameter(
        [&](const Parameter& parameter) { first = std::min(first, leaf_of(parameter).first_use); });
    return first;
  }

  /// Starts to unshard the weights, if nothing has yet.
  void prefetch() {
    if (unsharded_ || !policy_.reshards() || flats_.empty()) {
      return;
    }
    wait();
    for (const Flat& flat : flats_) {
      flat.weights.allocate();
    }
    unsharded_ = true;
    if (!policy_.shards_parameters()) {
      widen();
      return;
    }
    channel_.send({.kind = Command::Kind::unshard, .subject = number_});
    expect(std::make_shared<Request>(channel_.start([this](Group& /*data*/, Where where) {
      LightVector<Group::Gathered> parts;
      for (const Flat& flat : flats_) {
        parts.push_back(flat.weights.shards());
      }
      channel_.shards().all_gather(parts, policy_.weight_type(), "the weights of " + name_, where);
      widen();
    })));
  }

  /// Makes the weights usable. Calls may nest, and each is matched by a `reshard`.
  void unshard() {
    prefetch();
    wait();
    ++users_;
  }

  void reshard() {
    if (users_ > 0 && --users_ == 0) {
      free_unsharded();
    }
  }

  /// Frees weights that were fetched for a call that did not come, or for a use outside any.
  void drop_prefetch() {
    if (unsharded_ && users_ == 0) {
      wait();
      free_unsharded();
    }
  }

  /// Reshards whoever is using the weights, because they are about to change.
  void force_reshard() {
    wait();
    users_ = 0;
    free_unsharded();
  }

  /// Makes any use of the parameters wait for `arrival`, which is writing them.
  void expect(const std::shared_ptr<Request>& arrival) {
    if (channel_.overlaps()) {
      arrival_ = arrival;
      each_parameter(
          [this](const Parameter& parameter) { Access::values(parameter).arriving = wait_; });
    }
  }

  /// Returns once no all-gather is writing the weights.
  void wait() {
    if (const std::shared_ptr<Request> arrival = std::exchange(arrival_, nullptr)) {
      arrival->wait();
    }
  }

  void count(MemoryBytes& total) const {
    for (const Flat& flat : flats_) {
      flat.weights.count(total);
      if (flat.gradients) {
        flat.gradients->count(total);
      }
    }
  }

  template <class Visit>
  void each_parameter(const Visit& visit) const {
    for (const Flat& flat : flats_) {
      for (const Segment& segment : flat.segments()) {
        visit(segment.parameter);
      }
    }
  }

 private:
  void widen() const {
    for (const Flat& flat : flats_) {
      flat.weights.widen();
    }
  }

  void free_unsharded() {
    if (std::exchange(unsharded_, false)) {
      for (const Flat& flat : flats_) {
        flat.weights.reshard();
      }
    }
  }

  std::string name_;
  std::size_t number_;
  const Policy& policy_;
  Channel& channel_;
  std::list<Flat> flats_;
  bool unsharded_ = false;  // Or on its way to being so.
  std::size_t users_ = 0;
  std::shared_ptr<Request> arrival_;
  LightFunction<void()> wait_ = [this] { wait(); };
};

using Units = std::deque<Unit>;

}  // namespace lockstep::detail
