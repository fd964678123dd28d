#pragma once

// A step's gradients, from the first micro-batch to the mean.
//
// A step is rounds, in each of which a rank has at most one micro-batch. During a round's backward,
// each bucket of units is reduce-scattered as soon as it is complete, and its memory freed. Every
// rank takes the buckets in one agreed order, so the collectives match even if ranks ran different
// layers.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/unit.hpp"

namespace lockstep::detail {

/// Where a model's gradients are in the step.
enum class Phase : std::uint8_t {
  zeroed,        ///< No parameter has one. The first round leads on.
  accumulating,  ///< Rounds are adding to the sums. `finish` leads on.
  reduced,       ///< They are final. Zeroing them all leads back, and so does another round.
};

class Reducer {
 public:
  /// Units whose gradients travel in one collective.
  struct Bucket {
    std::string name;
    std::vector<std::size_t> units;
    LightVector<FlatGradients*> flats;
  };

  Reducer(Units& units, const Policy& policy, Channel& channel, std::shared_ptr<Disk> disk)
      : units_(units), policy_(policy), channel_(channel), disk_(std::move(disk)) {}

  Phase phase() const { return phase_; }
  GradientScale& scale() { return scale_; }
  const LightVector<Bucket>& buckets() const { return buckets_; }
  /// Whether `no_sync` has left gradients on this rank that no round has reduced.
  bool postponed() const { return postponed_; }
  /// Once they are reduced: how many parameters have a gradient.
  std::size_t used() const { return used_; }

  /// `order` has every unit, in the order in which backward is expected to finish them.
  void set_order(std::vector<std::size_t> order);

  /// Gives gradients to each flat buffer that has something to train, and takes them from each that
  /// no longer has. This is all that freezing and unfreezing come to.
  void follow_freezing();

  /// Frees a flat buffer's gradients, which `follow_freezing` will make anew if they are needed.
  void drop_gradients(Flat& flat);

  void begin_round(Round round);

  /// The bucket to be reduced next in this round, or null.
  const Bucket* next() const;

  void reduce_next();

  /// Ends the step's rounds. A parameter that any rank used now has a gradient on all.
  void finish();

  /// The sum of the squares of the whole model's mean gradient, before any clipping.
  const ExactSum& squares();

  void zero(FlatGradients* flat, std::size_t segment);

  /// Waits, without throwing, until nothing is writing to the gradients.
  void abandon() { arrival_ = {}; }

 private:
  void begin_step(double total_weight);
  void make_buckets();

  /// Waits for the bucket that is being reduced, and frees its unreduced gradients.
  void wait();

  /// Stages 0 and 1 give every rank the whole mean. With the reduce-scatter, that is an all-reduce.
  /// In hybrid sharding, the replicas of each chunk complete it first.
  void share_mean(const Bucket& bucket, Where where) const;

  Units& units_;
  const Policy& policy_;
  Channel& channel_;
  std::shared_ptr<Disk> disk_;
  std::vector<std::size_t> order_;
  LightVector<FlatGradients*> flats_;
  LightVector<Bucket> buckets_;

  // The step.
  Phase phase_ = Phase::zeroed;
  GradientScale scale_;
  std::size_t used_ = 0;
  bool squares_wanted_ = false;  // Once they have been, each step's last round measures them.
  std::optional<ExactSum> own_squares_;  // Of this rank's chunks.
  std::optional<ExactSum> squares_;

  // The round.
  Round round_;
  bool postponed_ = false;
  std::size_t next_ = 0;
  const Bucket* travelling_ = nullptr;
  Request arrival_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/reducer.ipp"
#endif
