#pragma once

#include <algorithm>
#include <cstdint>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/dist/detail/scheduler.hpp"
#include "lockstep/nn/buffer_updates.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void Scheduler::enter(std::size_t unit) {
  if (on_helper_thread()) {
    if (policy_.reshards() || (channel_.overlaps() && policy_.shards_optimizer())) {
      fail(units_[unit].name(), " was called on another thread than its rank's, where its ",
           "weights cannot be gathered. Call it on the rank's own thread");
    }
    return;
  }
  units_[unit].unshard();
  ++depth_;
  drop_fetched();
  if (!turns_.empty() && turns_[unit] == Turn::chosen) {
    turns_[unit] = Turn::skipped;
  }
  if (!graph().replaying && !next_unit_.empty()) {
    std::size_t next = next_unit_[unit];
    while (next < turns_.size() && turns_[next] == Turn::skipped) {
      next = next_unit_[next];
    }
    prefetch(next);
  }
  mark(unit, true);
}

LOCKSTEP_INLINE void Scheduler::leave(std::size_t unit) {
  if (!on_helper_thread()) {
    mark(unit, false);
    --depth_;
    units_[unit].reshard();
    drop_fetched();
  }
}

LOCKSTEP_INLINE void Scheduler::fetch(std::size_t unit) {
  const bool in_backward = Version::limit() != Version::any;
  if (!on_helper_thread() && (depth_ > 0 || in_backward)) {
    fetched_.push_back(unit);
    units_[unit].prefetch();
    units_[unit].wait();
  }
}

LOCKSTEP_INLINE void Scheduler::agree_on_calls(std::span<std::int64_t> called) {
  // Idle ranks follow one series of commands, so then all the busy ones must make the same calls.
  Group& ranks = channel_.leading() ? channel_.group() : channel_.shards();
  if (policy_.shards_parameters() && ranks.size() > 1 && !on_helper_thread()) {
    channel_.send({.kind = Command::Kind::choose, .subject = called.size()});
    ranks.all_reduce_control(called, Op::max, "the experts in use", caller());
  }
}

LOCKSTEP_INLINE void Scheduler::expect(std::size_t unit, bool chosen) {
  if (!on_helper_thread()) {
    turns_.resize(units_.size());
    turns_[unit] = chosen ? Turn::chosen : Turn::skipped;
  }
}

LOCKSTEP_INLINE bool Scheduler::load_calls(std::span<const std::size_t> numbers) {
  clean_up();
  if (!trainable()) {
    log_.forget_empty();  // A frozen teacher, say, need not be gathered again.
  }
  for (const Unit& unit : units_) {
    if (unit.served() && unit.first_use() != never) {
      fail("the loss reads the weights of ", unit.name(),
           ", but an expert that is divided among ranks gets a gradient only from its tokens. Use "
           "weight decay in place of a penalty");
    }
  }
  marks_ = log_.take(numbers);
  calls_left_.assign(units_.size(), 0);
  for (const Mark& mark : marks_) {
    calls_left_[mark.unit] += mark.begins_call ? 1 : 0;
  }
  return !marks_.empty() ||
         any_where(units_, [](const Unit& unit) { return unit.first_use() != never; });
}

LOCKSTEP_INLINE void Scheduler::begin_round(Round round) {
  channel_.send({.kind = Command::Kind::begin_round, .round = round});
  if (next_unit_.empty()) {
    agree_on_order();
  }
  reducer_.begin_round(round);
}

LOCKSTEP_INLINE bool Scheduler::begin_backward(std::span<const std::size_t> numbers) {
  const bool concerned = load_calls(numbers);
  if (concerned && buffer_queue().in_step && log_.in_call()) {
    fail(
        "backward was called inside the loss function of accumulate, which calls backward "
        "itself. Return the loss instead");
  }
  if (concerned) {
    begin_round(round_of_all(false));
  }
  return concerned;
}

LOCKSTEP_INLINE void Scheduler::end_backward() {
  drop_fetched();
  unwind_to(0);
}

LOCKSTEP_INLINE void Scheduler::reduce_without_backward(Round round) {
  clean_up();
  begin_round(round);
  while (reducer_.next() != nullptr) {
    reducer_.reduce_next();
  }
}

LOCKSTEP_INLINE Round Scheduler::round_of_all(bool last) const {
  return {channel_.group().size(), last, static_cast<double>(channel_.groups().all_data().size())};
}

LOCKSTEP_INLINE void Scheduler::run_command(const Command& command) {
  if (command.kind == Command::Kind::unshard) {
    units_.at(command.subject).unshard();
    units_[command.subject].reshard();
  } else if (command.kind == Command::Kind::choose) {
    std::vector<std::int64_t> none(command.subject);
    channel_.group().all_reduce_control(none, Op::max, "the experts in use", caller());
  } else if (command.kind == Command::Kind::begin_round) {
    begin_round(command.round);
  } else {
    reducer_.reduce_next();
  }
}

LOCKSTEP_INLINE void Scheduler::clean_up() {
  for (const std::size_t unit : std::exchange(running_, {})) {
    units_[unit].reshard();
  }
  for (Unit& unit : units_) {
    unit.drop_prefetch();
  }
  fetched_.clear();
  marks_.clear();
}

LOCKSTEP_INLINE void Scheduler::detach() {
  log_ = {};
  running_.clear();
}

LOCKSTEP_INLINE bool Scheduler::trainable() const {
  return any_where(units_, [](const Unit& unit) {
    return any_where(unit.flats(), [](const Flat& flat) { return flat.trainable(); });
  });
}

LOCKSTEP_INLINE void Scheduler::mark(std::size_t unit, bool begins_call) {
  if (graph().recording && !graph().replaying) {
    log_.add({unit, begins_call, graph().next_number});
  }
}

LOCKSTEP_INLINE void Scheduler::prefetch(std::size_t unit) {
  if (unit != never && channel_.overlaps() && policy_.shards_parameters()) {
    units_[unit].prefetch();
  }
}

LOCKSTEP_INLINE void Scheduler::drop_fetched() {
  for (const std::size_t unit : std::exchange(fetched_, {})) {
    units_[unit].drop_prefetch();
  }
}

LOCKSTEP_INLINE void Scheduler::unwind_to(std::size_t number) {
  while (!marks_.empty() && marks_.back().number >= number) {
    const Mark mark = marks_.back();
    marks_.pop_back();
    if (mark.begins_call) {
      units_[mark.unit].reshard();
      drop_fetched();
      running_.pop_back();
      --calls_left_[mark.unit];
      reduce_complete_buckets(number);
    } else {
      units_[mark.unit].unshard();
      drop_fetched();
      running_.push_back(mark.unit);
      prefetch(next_in_backward());
    }
  }
  // At stage 3 a reduce-scatter may start only when backward leaves a unit. Otherwise ranks that
  // ran different ops could order it differently among the all-gathers.
  if (!policy_.shards_parameters() || number == 0) {
    reduce_complete_buckets(number);
  }
}

LOCKSTEP_INLINE std::size_t Scheduler::next_in_backward() const {
  for (std::size_t index = marks_.size(); index > 0; --index) {
    if (const Mark& mark = marks_[index - 1]; !mark.begins_call && mark.unit != running_.back()) {
      return mark.unit;
    }
  }
  return never;
}

LOCKSTEP_INLINE void Scheduler::reduce_complete_buckets(std::size_t number) {
  const auto incomplete = [&](std::size_t unit) {
    return calls_left_[unit] != 0 || units_[unit].first_use() < number;
  };
  for (const Reducer::Bucket* bucket = reducer_.next();
       bucket != nullptr && !any_where(bucket->units, incomplete); bucket = reducer_.next()) {
    reducer_.reduce_next();
  }
}

LOCKSTEP_INLINE void Scheduler::agree_on_order() {
  // By unit: its first call, or 0. Then whether only some passes call it, which an idle rank learns
  // here.
  std::vector<std::int64_t> first_call(2 * units_.size(), 0);
  for (std::size_t index = marks_.size(); index > 0; --index) {
    first_call[marks_[index - 1].unit] = static_cast<std::int64_t>(index);
  }
  for (std::size_t unit = 1; unit < turns_.size(); ++unit) {
    if (turns_[unit] != Turn::always) {  // It keeps its place, whichever this pass chose.
      first_call[unit] = first_call[unit - 1];
      first_call[units_.size() + unit] = 1;
    }
  }
  channel_.group().all_reduce_control(first_call, Op::max, "the order of the layers", caller());
  std::vector<std::size_t> keys(units_.size(), 0);  // The root's stays 0, so it comes first.
  for (std::size_t unit = 1; unit < keys.size(); ++unit) {
    keys[unit] = static_cast<std::size_t>(first_call[unit]);
    if (first_call[units_.size() + unit] != 0) {
      expect(unit, false);
    }
  }
  std::vector<std::size_t> order = argsort(keys);
  next_unit_.assign(units_.size(), never);
  std::size_t previous = 0;
  for (const std::size_t unit : order) {
    if (unit != 0 && first_call[unit] != 0) {
      next_unit_[std::exchange(previous, unit)] = unit;
    }
  }
  std::reverse(order.begin(), order.end());
  reducer_.set_order(std::move(order));
}

}  // namespace lockstep::detail
