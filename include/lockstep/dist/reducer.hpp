#pragma once

// A step's gradients, from the first micro-batch to the mean.
//
// A step is rounds, in each of which a rank has at most one micro-batch. During a round's backward,
// each bucket of units is reduced as soon as it is complete, and its memory freed. Every rank takes
// the buckets in one agreed order, so the collectives match even if ranks ran different layers.

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/dist/unit.hpp"

namespace lockstep::detail {

struct Round {
  std::size_t senders = 0;  ///< Ranks from this one up have nothing to add.
  bool last = false;        ///< Known to be the step's last.
};

class Reducer {
 public:
  struct Bucket {
    std::string name;
    std::vector<std::size_t> units;
    std::vector<FlatGradients*> flats;
  };

  Reducer(Units& units, const Policy& policy, Channel& channel)
      : units_(units), policy_(policy), channel_(channel) {
    for (Unit& unit : units) {
      if (unit.gradients() != nullptr) {
        flats_.push_back(unit.gradients());
      }
    }
  }

  /// `order` has every unit, in the order in which backward is expected to finish them.
  void make_buckets(std::vector<std::size_t> order) {
    std::erase_if(order, [&](std::size_t unit) { return units_[unit].gradients() == nullptr; });
    std::vector<std::size_t> bytes;
    bytes.reserve(order.size());
    for (const std::size_t unit : order) {
      bytes.push_back(units_[unit].gradients()->layout().size() * size_of(policy_.gradient_type()));
    }
    for (const Range run : fill_buckets(bytes, policy_.options.bucket_bytes)) {
      Bucket& bucket = buckets_.emplace_back();
      bucket.name = units_[order[run.begin]].name();
      bucket.name += run.size() > 1 ? " to " + units_[order[run.end - 1]].name() : "";
      for (std::size_t index = run.begin; index < run.end; ++index) {
        bucket.units.push_back(order[index]);
        bucket.flats.push_back(units_[order[index]].gradients());
      }
    }
  }

  const std::vector<Bucket>& buckets() const { return buckets_; }

  bool is_open() const { return open_; }
  bool is_final() const { return final_; }
  /// Whether `no_sync` has left gradients on this rank that no round has reduced.
  bool postponed() const { return postponed_; }
  double clip_factor() const { return clip_; }

  /// Starts a step whose micro-batches weigh `total` together.
  void open(double total, double loss_scale) {
    await();
    // A power of two, so it costs no precision; and the same at any world size.
    cast_scale_ = policy_.options.half_grads ? std::ldexp(loss_scale, -std::ilogb(total)) : 1;
    for (FlatGradients* flat : flats_) {
      flat->open(1 / (total * cast_scale_), clip_);
    }
    clip_ = 1;
    open_ = true;
    final_ = shared_ = postponed_ = false;
    squares_.reset();
    norm_.reset();
  }

  void begin_round(Round round) {
    await();
    round_ = round;
    postponed_ = policy_.options.no_sync && !round.last;
    next_ = 0;
    shared_ = round.last;
    if (round.last && norm_wanted_) {
      squares_.emplace();
    }
  }

  /// The bucket to be reduced next in this round, or null.
  const Bucket* next() const {
    return postponed_ || next_ == buckets_.size() ? nullptr : &buckets_[next_];
  }

  void reduce_next() {
    const Bucket& bucket = buckets_.at(next_++);
    channel_.give({Cue::Kind::reduce});
    std::vector<Group::Offered> parts;
    for (FlatGradients* flat : bucket.flats) {
      parts.push_back(channel_.group().rank() < round_.senders
                          ? flat->seal(cast_scale_)
                          : Group::Offered{nullptr, flat->layout().chunks});
    }
    await();  // One bucket travels while the next is formed, and no more.
    travelling_ = &bucket;
    arrival_ = channel_.start([this, &bucket, parts](Group& group, Where where) {
      const auto fold = [&](std::size_t part, Range window, std::span<const void* const> copies) {
        bucket.flats[part]->fold(window, copies, squares_ ? &*squares_ : nullptr);
      };
      group.exchange(parts, policy_.gradient_type(), round_.senders, policy_.options.bucket_bytes,
                     fold, "the gradients of " + bucket.name, where);
      for (FlatGradients* flat : bucket.flats) {
        flat->mark_folded();
      }
      if (round_.last) {
        share(bucket, group, where);
      }
    });
    if (!channel_.overlaps()) {
      await();
    }
  }

  /// Ends the step's rounds. A parameter that any rank used now has a gradient on all.
  void close() {
    await();
    for (std::size_t index = 0; !shared_ && index < buckets_.size(); ++index) {
      share(buckets_[index], channel_.group(), caller());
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
    open_ = false;
    final_ = true;
  }

  /// The norm of the mean gradient, before clipping.
  double norm() {
    if (!norm_) {
      norm_wanted_ = true;
      if (!squares_) {
        squares_.emplace();
        for (const FlatGradients* flat : flats_) {
          flat->measure(*squares_);
        }
      }
      channel_.group().all_reduce_control(squares_->words(), Op::sum, "the gradients' norm",
                                          caller());
      norm_ = std::sqrt(squares_->value());
    }
    return *norm_;
  }

  /// The optimizer applies the factor as it reads the gradients, which saves a pass over them.
  void clip(double factor) { clip_ *= factor; }

  void zero(FlatGradients& flat, std::size_t segment) {
    await();
    flat.zero(segment);
    open_ = final_ = false;
    squares_.reset();
    norm_.reset();
  }

  /// Waits for the bucket that is being reduced, and frees its memory.
  void await() {
    arrival_.wait();
    if (const Bucket* bucket = std::exchange(travelling_, nullptr)) {
      for (FlatGradients* flat : bucket->flats) {
        flat->release_forming();
      }
    }
  }

 private:
  /// Stages 0 and 1 give every rank the whole mean. With the fold, that makes an all-reduce.
  void share(const Bucket& bucket, Group& group, Where where) const {
    if (!policy_.shards_gradients()) {
      std::vector<Group::Gathered> parts;
      for (FlatGradients* flat : bucket.flats) {
        parts.push_back(flat->averaged_chunks());
      }
      group.all_gather(parts, policy_.gradient_type(), "the gradients of " + bucket.name, where);
    }
  }

  Units& units_;
  const Policy& policy_;
  Channel& channel_;
  std::vector<FlatGradients*> flats_;
  std::vector<Bucket> buckets_;

  bool open_ = false;
  bool final_ = false;
  bool shared_ = false;
  double cast_scale_ = 1;
  double clip_ = 1;
  bool norm_wanted_ = false;         // If the last step's was, the last fold measures this one's.
  std::optional<ExactSum> squares_;  // Of this rank's chunks.
  std::optional<double> norm_;

  Round round_;
  bool postponed_ = false;
  std::size_t next_ = 0;
  const Bucket* travelling_ = nullptr;
  Request arrival_;
};

}  // namespace lockstep::detail
