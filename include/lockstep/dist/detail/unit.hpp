#pragma once

// A unit is unsharded before its layer's forward and backward, and resharded after each. Unsharding
// does whatever the weights need: an all-gather, a read from disk, a cast from 16 bits. Resharding
// frees the full copy.

#include <cstddef>
#include <deque>
#include <list>
#include <memory>
#include <string>
#include <utility>

#include "lockstep/core/light/function.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/channel.hpp"
#include "lockstep/dist/detail/flat_gradients.hpp"
#include "lockstep/dist/detail/flat_weights.hpp"

namespace lockstep::detail {

/// The weights and gradients of one flat buffer, like FSDP's `FlatParameter`.
struct Flat {
  explicit Flat(FlatWeights flat_weights) : weights(std::move(flat_weights)) {}

  const LightVector<Segment>& segments() const { return weights.layout().segments; }

  bool trainable() const;

  FlatWeights weights;
  std::unique_ptr<FlatGradients> gradients;  ///< Null while there is nothing to train.
};

class Unit {
 public:
  Unit(std::string name, std::size_t number, const LightVector<Layout>& layouts,
       const Policy& policy, Channel& channel, const std::shared_ptr<Disk>& disk, bool served);
  Unit(const Unit&) = delete;
  Unit& operator=(const Unit&) = delete;

  // NOLINTNEXTLINE(bugprone-exception-escape): only undefined tensors throw, and it holds none.
  ~Unit();

  const std::string& name() const { return name_; }
  const Policy& policy() const { return policy_; }
  /// True for an expert whose owners run it for all ranks, and reduce its gradients themselves.
  bool served() const { return served_; }
  /// One for the parameters that were trainable when the model was sharded, and one for the rest.
  std::list<Flat>& flats() { return flats_; }
  const std::list<Flat>& flats() const { return flats_; }
  bool in_use() const { return users_ > 0; }

  /// During backward: the number of the last node that will add to the unit's gradients.
  std::size_t first_use() const;

  /// Starts to unshard the weights, if nothing has yet.
  void prefetch();

  /// Makes the weights usable. Calls may nest, and each is matched by a `reshard`.
  void unshard();

  void reshard();

  /// Frees weights that are unsharded although no call is using them, as after a wrong prefetch.
  void drop_prefetch();

  /// Reshards even if the weights are in use, because they are about to change.
  void force_reshard();

  /// Makes any use of the parameters wait for `arrival`, the all-gather that is writing them.
  void expect(const std::shared_ptr<Request>& arrival);

  /// Returns once no all-gather is writing the weights.
  void wait();

  void count(MemoryBytes& total) const;

  template <class Visit>
  void each_parameter(const Visit& visit) const {
    for (const Flat& flat : flats_) {
      for (const Segment& segment : flat.segments()) {
        visit(segment.parameter);
      }
    }
  }

 private:
  void widen() const;
  void free_unsharded();

  std::string name_;
  std::size_t number_;
  const Policy& policy_;
  Channel& channel_;
  bool served_;
  std::list<Flat> flats_;
  bool unsharded_ = false;  // Also true while the all-gather is in flight.
  std::size_t users_ = 0;
  std::shared_ptr<Request> arrival_;
  LightFunction<void()> wait_ = [this] { wait(); };
};

using Units = std::deque<Unit>;

bool any_served(const Units& units);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/unit.ipp"
#endif
