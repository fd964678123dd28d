#pragma once

#include <algorithm>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/dist/detail/unit.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE bool Flat::trainable() const {
  return any_where(segments(), [](const Segment& segment) { return !segment.parameter.frozen(); });
}

LOCKSTEP_INLINE bool any_served(const Units& units) {
  return any_where(units, [](const Unit& unit) { return unit.served(); });
}

LOCKSTEP_INLINE Unit::Unit(std::string name, std::size_t number, const LightVector<Layout>& layouts,
                           const Policy& policy, Channel& channel,
                           const std::shared_ptr<Disk>& disk, bool served)
    : name_(std::move(name)), number_(number), policy_(policy), channel_(channel), served_(served) {
  for (const Layout& layout : layouts) {
    flats_.emplace_back(FlatWeights(layout, policy, channel.shards().rank(), disk));
  }
}

// NOLINTNEXTLINE(bugprone-exception-escape): only an undefined parameter throws.
LOCKSTEP_INLINE Unit::~Unit() {
  if (arrival_) {
    *arrival_ = {};  // Waits, without throwing, until nothing is writing to the buffers.
  }
  each_parameter([](const Parameter& parameter) {
    Access::values(parameter).arriving = nullptr;
    Access::values(parameter).fetch = nullptr;
  });
}

LOCKSTEP_INLINE std::size_t Unit::first_use() const {
  std::size_t first = never;
  each_parameter(
      [&](const Parameter& parameter) { first = std::min(first, leaf_of(parameter).first_use); });
  return first;
}

LOCKSTEP_INLINE void Unit::prefetch() {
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

LOCKSTEP_INLINE void Unit::unshard() {
  prefetch();
  wait();
  ++users_;
}

LOCKSTEP_INLINE void Unit::reshard() {
  if (users_ > 0 && --users_ == 0) {
    free_unsharded();
  }
}

LOCKSTEP_INLINE void Unit::drop_prefetch() {
  if (unsharded_ && users_ == 0) {
    wait();
    free_unsharded();
  }
}

LOCKSTEP_INLINE void Unit::force_reshard() {
  wait();
  users_ = 0;
  free_unsharded();
}

LOCKSTEP_INLINE void Unit::expect(const std::shared_ptr<Request>& arrival) {
  if (channel_.overlaps()) {
    arrival_ = arrival;
    each_parameter(
        [this](const Parameter& parameter) { Access::values(parameter).arriving = wait_; });
  }
}

LOCKSTEP_INLINE void Unit::wait() {
  if (const std::shared_ptr<Request> arrival = std::exchange(arrival_, nullptr)) {
    arrival->wait();
  }
}

LOCKSTEP_INLINE void Unit::count(MemoryBytes& total) const {
  for (const Flat& flat : flats_) {
    flat.weights.count(total);
    if (flat.gradients) {
      flat.gradients->count(total);
    }
  }
}

LOCKSTEP_INLINE void Unit::widen() const {
  for (const Flat& flat : flats_) {
    flat.weights.widen();
  }
}

LOCKSTEP_INLINE void Unit::free_unsharded() {
  if (std::exchange(unsharded_, false)) {
    for (const Flat& flat : flats_) {
      flat.weights.reshard();
    }
  }
}

}  // namespace lockstep::detail
