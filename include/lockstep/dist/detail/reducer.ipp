#pragma once

#include <algorithm>
#include <span>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/reducer.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void Reducer::set_order(std::vector<std::size_t> order) {
  order_ = std::move(order);
  make_buckets();
}

LOCKSTEP_INLINE void Reducer::update_trainable() {
  wait();
  bool changed = false;
  for (Unit& unit : units_) {
    for (Flat& flat : unit.flats()) {
      if (flat.trainable() && !flat.gradients) {
        unit.wait();
        flat.weights.make_trainable();
        flat.gradients = std::make_unique<FlatGradients>(flat.weights.layout(), unit.policy(),
                                                         scale_, channel_.groups(), disk_);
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

LOCKSTEP_INLINE void Reducer::drop_gradients(Flat& flat) {
  flat.gradients = nullptr;
  make_buckets();
}

LOCKSTEP_INLINE void Reducer::begin_round(Round round) {
  update_trainable();
  if (phase_ != Phase::accumulating) {
    begin_step(round.total_weight);
  }
  round_ = round;
  next_ = 0;
  if (round.last && squares_wanted_ && !any_served(units_)) {
    own_squares_.emplace();
  }
}

LOCKSTEP_INLINE const Reducer::Bucket* Reducer::next() const {
  return next_ >= buckets_.size() ? nullptr : &buckets_[next_];
}

LOCKSTEP_INLINE void Reducer::reduce_next() {
  const Bucket& bucket = buckets_.at(next_++);
  channel_.send({.kind = Command::Kind::reduce_bucket});
  LightVector<Group::ScatterInput> parts;
  for (FlatGradients* flat : bucket.flats) {
    parts.push_back(channel_.group().rank() < round_.senders ? flat->scatter_input()
                                                             : flat->empty_scatter_input());
  }
  wait();  // At most one bucket is in flight while backward computes the next.
  in_flight_ = &bucket;
  arrival_ = channel_.start([this, &bucket, parts](Group& group, Where where) {
    const auto add = [&](std::size_t part, Range window, std::span<const void* const> copies) {
      bucket.flats[part]->add_to_sum(window, copies, round_.last,
                                     own_squares_ ? &*own_squares_ : nullptr);
    };
    group.exchange(parts, policy_.gradient_type(), round_.senders, policy_.options.bucket_bytes,
                   add, "the gradients of " + bucket.name, where);
    for (FlatGradients* flat : bucket.flats) {
      flat->mark_summed(round_.last);
    }
    if (round_.last) {
      all_gather_mean(bucket, where);
    }
  });
  if (!channel_.overlaps()) {
    wait();
  }
}

LOCKSTEP_INLINE void Reducer::finish() {
  wait();
  for (std::size_t index = 0; !round_.last && index < buckets_.size(); ++index) {
    all_gather_mean(buckets_[index], caller());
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

LOCKSTEP_INLINE const ExactSum& Reducer::squares() {
  if (!squares_) {
    squares_wanted_ = true;
    ExactSum sum = own_squares_.value_or(ExactSum());
    for (FlatGradients* flat : flats_) {
      for (std::size_t index = 0; !own_squares_ && index < flat->states().size(); ++index) {
        if (flat->states()[index].used) {
          flat->add_norm_squares(index, 1, sum);
        }
      }
    }
    channel_.group().all_reduce_control(sum.words(), Op::sum, "the gradients' norm", caller());
    squares_ = sum;
  }
  return *squares_;
}

LOCKSTEP_INLINE void Reducer::zero(FlatGradients* flat, std::size_t segment) {
  wait();
  if (flat != nullptr) {
    used_ -= phase_ == Phase::reduced && flat->states()[segment].used ? 1 : 0;
    flat->zero(segment);
    own_squares_.reset();
    squares_.reset();
  }
  phase_ = phase_ == Phase::reduced && used_ == 0 ? Phase::zeroed : phase_;
}

LOCKSTEP_INLINE void Reducer::discard() {
  wait();
  for (FlatGradients* flat : flats_) {
    flat->release_unreduced();
    for (std::size_t index = 0; index < flat->states().size(); ++index) {
      flat->zero(index);
    }
  }
  phase_ = Phase::zeroed;
}

LOCKSTEP_INLINE void Reducer::begin_step(double total_weight) {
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

LOCKSTEP_INLINE void Reducer::make_buckets() {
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
    if (!single.flats.empty() && !units_[unit].served()) {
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

LOCKSTEP_INLINE void Reducer::wait() {
  arrival_.wait();
  if (const Bucket* bucket = std::exchange(in_flight_, nullptr)) {
    for (FlatGradients* flat : bucket->flats) {
      flat->release_unreduced();
    }
  }
}

LOCKSTEP_INLINE void Reducer::all_gather_mean(const Bucket& bucket, Where where) const {
  if (Group* replicas = channel_.groups().replicas) {
    for (const FlatGradients* flat : bucket.flats) {
      flat->all_gather_sum(*replicas, "the gradients of " + bucket.name, where);
    }
  }
  if (!policy_.shards_gradients()) {
    LightVector<Group::Gathered> parts;
    for (FlatGradients* flat : bucket.flats) {
      parts.push_back(flat->averaged_chunks());
    }
    channel_.shards().all_gather(parts, policy_.gradient_type(), "the gradients of " + bucket.name,
                                 where);
  }
}

}  // namespace lockstep::detail
