#pragma once

// A step's gradients, from the first micro-batch to the mean.
//
// A step is rounds, in each of which a rank has at most one micro-batch. During a round's backward,
// each bucket of units is reduce-scattered as soon as it is complete, and its memory freed. Every
// rank takes the buckets in one agreed order, so the collectives match even if ranks ran different
// layers.

#include <algorithm>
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
  void set_order(std::vector<std::size_t> order) {
    order_ = std::move(order);
    make_buckets();
  }

  /// Gives gradients to each flat buffer that has something to train, and takes them from each that
  /// no longer has. This is all that freezing and unfreezing come to.
  void follow_freezing() {
    wait();
    bool changed = false;
    for (Unit& unit : units_) {
      for (Flat& flat : unit.flats()) {
        if (flat.trainable() && !flat.gradients) {
          unit.wait();
          flat.weights.make_trainable();
          flat.gradients = std::make_unique<FlatGradients>(flat.weights.layout(), policy_, scale_,
                                                           channel_.groups(), disk_);
          changed = true;
        } else if (!flat.trainable() && flat.gradients && phase_ != Phase::accumulating &&
                   !flat.gradients->any_used()) {
          flat.gradients = nullptr;
          changed = true;
        }
      }
    }
    if (changed) {
      make_buckets();
    }
  }

  /// Frees a flat buffer's gradients, which `follow_freezing` will make anew if they are needed.
  void drop_gradients(Flat& flat) {
    flat.gradients = nullptr;
    make_buckets();
  }

  void begin_round(Round round) {
    follow_freezing();
    if (phase_ != Phase::accumulating) {
      begin_step(round.total_weight);
    }
    // A rank that is idle now may still have an earlier round's gradients to send.
    round.senders = std::max(round.senders, postponed_ ? round_.senders : 0);
    round_ = round;
    postponed_ = policy_.options.no_sync && !round.last;
    next_ = 0;
    if (round.last && squares_wanted_) {
      own_squares_.emplace();
    }
  }

  /// The bucket to be reduced next in this round, or null.
  const Bucket* next() const {
    return postponed_ || next_ >= buckets_.size() ? nullptr : &buckets_[next_];
  }

  void reduce_next() {
    const Bucket& bucket = buckets_.at(next_++);
    channel_.send({.kind = Command::Kind::reduce_bucket});
    LightVector<Group::ScatterInput> parts;
    for (FlatGradients* flat : bucket.flats) {
      parts.push_back(channel_.group().rank() < round_.senders ? flat->offer()
                                                               : flat->offer_nothing());
    }
    wait();  // One bucket travels while backward forms the next, and no more.
    travelling_ = &bucket;
    arrival_ = channel_.start([this, &bucket, parts](Group& group, Where where) {
      const auto fold = [&](std::size_t part, Range window, std::span<const void* const> copies) {
        bucket.flats[part]->fold(window, copies, round_.last,
                                 own_squares_ ? &*own_squares_ : nullptr);
      };
      group.exchange(parts, policy_.gradient_type(), round_.senders, policy_.options.bucket_bytes,
                     fold, "the gradients of " + bucket.name, where);
      for (FlatGradients* flat : bucket.flats) {
        flat->mark_folded(round_.last);
      }
      if (round_.last) {
        share_mean(bucket, where);
      }
    });
    if (!channel_.overlaps()) {
      wait();
    }
  }

  /// Ends the step's rounds. A parameter that any rank used now has a gradient on all.
  void finish() {
    wait();
    for (std::size_t index = 0; !round_.last && index < buckets_.size(); ++index) {
      share_mean(buckets_[index], caller());
    }
    std::vector<std::int64_t> used;
    for (FlatGradients* flat : flats_) {
      for (const FlatGradients::State& state : flat->states()) {
        used.push_back(state.used ? 1 : 0);
      }
    }
    channel_.group().all_reduce_control(used, Op::max, "the end of the step's micro-batches",
                                        caller());
    auto answer = used.begin();
    for (FlatGradients* flat : flats_) {
      for (FlatGradients::State& state : flat->states()) {
        state.used = *answer++ != 0;
      }
      flat->expose();
    }
    used_ = static_cast<std::size_t>(std::count(used.begin(), used.end(), 1));
    phase_ = Phase::reduced;
  }

  /// The sum of the squares of the whole model's mean gradient, before any clipping.
  const ExactSum& squares() {
    if (!squares_) {
      squares_wanted_ = true;
      ExactSum sum = own_squares_.value_or(ExactSum());
      for (FlatGradients* flat : flats_) {
        for (std::size_t index = 0; !own_squares_ && index < flat->states().size(); ++index) {
          if (flat->states()[index].used) {
            flat->measure(index, 1, sum);
          }
        }
      }
      channel_.group().all_reduce_control(sum.words(), Op::sum, "the gradients' norm", caller());
      squares_ = sum;
    }
    return *squares_;
  }

  void zero(FlatGradients* flat, std::size_t segment) {
    wait();
    if (flat != nullptr) {
      used_ -= phase_ == Phase::reduced && flat->states()[segment].used ? 1 : 0;
      flat->zero(segment);
      own_squares_.reset();
      squares_.reset();
    }
    phase_ = phase_ == Phase::reduced && used_ == 0 ? Phase::zeroed : phase_;
  }

  /// Waits, without throwing, until nothing is writing to the gradients.
  void abandon() { arrival_ = {}; }

 private:
  void begin_step(double total_weight) {
    std::string frozen;
    for (const Unit& unit : units_) {
      unit.each_parameter([&](const Parameter& parameter) {
        if (parameter.frozen()) {
          frozen.append(parameter.name()).append(" is frozen\n");
        }
      });
    }
    channel_.post([frozen](Group& group, Where where) {
      group.agree_on("which parameters are frozen", frozen, where);
    });
    GradientScale next = scale_.next(total_weight, policy_.options.half_grads);
    for (FlatGradients* flat : flats_) {
      flat->carry_over(next);
    }
    scale_ = std::move(next);
    own_squares_.reset();
    squares_.reset();
    phase_ = Phase::accumulating;
  }

  void make_buckets() {
    LightVector<Bucket> singles;  // One for each unit that has gradients.
    std::vector<std::size_t> bytes;
    flats_.clear();
    for (const std::size_t unit : order_) {
      Bucket single{units_[unit].name(), {unit}, {}};
      std::size_t size = 0;
      for (const Flat& flat : units_[unit].flats()) {
        if (flat.gradients) {
          single.flats.push_back(flat.gradients.get());
          flats_.push_back(flat.gradients.get());
          size += flat.weights.layout().size();
        }
      }
      if (!single.flats.empty()) {
        singles.push_back(std::move(single));
        bytes.push_back(size * size_of(policy_.gradient_type()));
      }
    }
    buckets_.clear();
    for (const Range run : fill_buckets(bytes, policy_.options.bucket_bytes)) {
      Bucket& bucket = buckets_.push_back(std::move(singles[run.begin]));
      for (std::size_t index = run.begin + 1; index < run.end; ++index) {
        const Bucket& single = singles[index];
        bucket.units.push_back(single.units.front());
        bucket.flats.append(single.flats);
      }
      if (run.size() > 1) {
        bucket.name.append(" to ").append(singles[run.end - 1].name);
      }
    }
  }

  /// Waits for the bucket that is being reduced, and frees its unreduced gradients.
  void wait() {
    arrival_.wait();
    if (const Bucket* bucket = std::exchange(travelling_, nullptr)) {
      for (FlatGradients* flat : bucket->flats) {
        flat->release_unreduced();
      }
    }
  }

  /// Stages 0 and 1 give every rank the whole mean. With the reduce-scatter, that is an all-reduce.
  /// In hybrid sharding, the replicas of each chunk complete it first.
  void share_mean(const Bucket& bucket, Where where) const {
    if (Group* replicas = channel_.groups().replicas) {
      for (const FlatGradients* flat : bucket.flats) {
        flat->share_sum(*replicas, "the gradients of " + bucket.name, where);
      }
    }
    if (!policy_.shards_gradients()) {
      LightVector<Group::Gathered> parts;
      for (FlatGradients* flat : bucket.flats) {
        parts.push_back(flat->averaged_chunks());
      }
      channel_.shards().all_gather(parts, policy_.gradient_type(),
                                   "the gradients of " + bucket.name, where);
    }
  }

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
