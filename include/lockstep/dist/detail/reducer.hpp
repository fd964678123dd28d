#pragma once

// A step's gradients, from the first micro-batch to the mean.
//
// A step is a series of rounds, in each of which a rank has at most one micro-batch. During a
// round's backward, each bucket of units is reduce-scattered as soon as it is complete, and its
// memory freed. Every rank takes the buckets in one agreed order, so the collectives match even if
// ranks ran different layers.
//
// With 16-bit gradients, a shard's owner rounds its own micro-batches too, as if it had sent them,
// so that the bits do not depend on which rank ran them.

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
  zeroed,        ///< No parameter has a gradient. The first round starts `accumulating`.
  accumulating,  ///< Rounds are adding to the sums, until `finish`.
  reduced,       ///< They are final, until all are zeroed or another round begins.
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
  const Round& round() const { return round_; }
  GradientScale& scale() { return scale_; }
  const LightVector<Bucket>& buckets() const { return buckets_; }
  /// Once they are reduced: how many parameters have a gradient.
  std::size_t used() const { return used_; }

  /// `order` has every unit, in the order in which backward is expected to finish them.
  void set_order(std::vector<std::size_t> order);

  /// Allocates gradients for each flat buffer that has a trainable parameter, and frees those of
  /// each that is now all frozen. Nothing else is needed to freeze or unfreeze a sharded model.
  void update_trainable();

  /// Frees a flat buffer's gradients, which `update_trainable` will make anew if they are needed.
  void drop_gradients(Flat& flat);

  void begin_round(Round round);

  /// The bucket to be reduced next in this round, or null.
  const Bucket* next() const;

  void reduce_next();

  /// Waits for the bucket that is being reduced, and frees its unreduced gradients.
  void wait();

  /// Ends the step's rounds. A parameter that any rank used now has a gradient on every rank, as
  /// with PyTorch's `find_unused_parameters`.
  void finish();

  /// The sum of the squares of the whole model's mean gradient, before any clipping.
  const ExactSum& squares();

  /// Zeroes one parameter's gradient. `flat` is null if this rank holds none for it.
  void zero(FlatGradients* flat, std::size_t segment);

  /// Drops all gradients, even in the middle of a round. It tells no other rank.
  void discard();

  /// Waits, without throwing, until nothing is writing to the gradients.
  void abandon() { arrival_ = {}; }

 private:
  void begin_step(double total_weight);
  void make_buckets();

  /// Stages 0 and 1 all-gather the mean, which with the reduce-scatter makes an all-reduce. In
  /// hybrid sharding, at any stage, the replicas of each chunk first all-gather its parts.
  void all_gather_mean(const Bucket& bucket, Where where) const;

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
  // After the norm has been asked for once, each step computes it during its last round.
  bool squares_wanted_ = false;
  std::optional<ExactSum> own_squares_;  // Of this rank's chunks.
  std::optional<ExactSum> squares_;

  // The round.
  Round round_;
  std::size_t next_ = 0;
  const Bucket* in_flight_ = nullptr;
  Request arrival_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/detail/reducer.ipp"
#endif
