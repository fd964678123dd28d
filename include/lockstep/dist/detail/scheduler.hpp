#pragma once

// When things happen. The scheduler follows the model's forward and backward passes. It unshards
// each unit just before its layer runs, prefetches the next one meanwhile, reshards it after, and
// has each bucket reduced as soon as its gradients are complete.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <thread>
#include <utility>
#include <vector>

#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/call_log.hpp"
#include "lockstep/dist/detail/reducer.hpp"
#include "lockstep/nn/buffer_updates.hpp"

namespace lockstep::detail {

class Scheduler final : public Observer {
 public:
  Scheduler(Units& units, Reducer& reducer, const Policy& policy, Channel& channel)
      : units_(units), reducer_(reducer), policy_(policy), channel_(channel) {}

  CallLog& log() { return log_; }

  // Forward.

  void enter(std::size_t unit) {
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
    if (!graph().replaying && !following_.empty()) {
      prefetch(following_[unit]);
    }
    mark(unit, true);
  }

  void leave(std::size_t unit) {
    if (!on_helper_thread()) {
      mark(unit, false);
      --depth_;
      units_[unit].reshard();
      drop_fetched();
    }
  }

  /// Unshards a unit whose weights are read outside its layer, as by a penalty in the loss, until
  /// the next call begins or ends. Only in a pass, which all ranks run, can the others be counted
  /// on to join the all-gather; elsewhere this does nothing.
  void fetch(std::size_t unit) {
    const bool in_backward = Version::limit() != Version::any;
    if (!on_helper_thread() && (depth_ > 0 || in_backward)) {
      fetched_.push_back(unit);
      units_[unit].prefetch();
      units_[unit].wait();
    }
  }

  // Backward: `load_calls`, `begin_round`, `reach` before each node, and `end_backward`.

  /// Takes from the log the calls that made the nodes with these sorted `numbers`. Returns whether
  /// a backward pass over those nodes concerns this model.
  bool load_calls(std::span<const std::size_t> numbers) {
    clean_up();
    if (!trainable()) {
      log_.forget_empty();  // A frozen teacher, say, need not be gathered again.
    }
    marks_ = log_.take(numbers);
    calls_left_.assign(units_.size(), 0);
    for (const Mark& mark : marks_) {
      calls_left_[mark.unit] += mark.begins_call ? 1 : 0;
    }
    return !marks_.empty() ||
           any_where(units_, [](const Unit& unit) { return unit.first_use() != never; });
  }

  void begin_round(Round round) {
    channel_.send({.kind = Command::Kind::begin_round, .round = round});
    if (following_.empty()) {
      agree_on_order();
    }
    reducer_.begin_round(round);
  }

  /// A `backward` outside `accumulate` is a round in which each rank has a micro-batch of weight 1.
  bool begin_backward(std::span<const std::size_t> numbers) override {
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
  void reach(std::size_t number) override { unwind_to(number + 1); }
  void end_backward() override {
    drop_fetched();
    unwind_to(0);
  }

  /// This rank's part in a round in which it has no backward pass through the model.
  void reduce_without_backward(Round round) {
    clean_up();
    begin_round(round);
    while (reducer_.next() != nullptr) {
      reducer_.reduce_next();
    }
  }

  Round round_of_all(bool last) const {
    const std::size_t world = channel_.group().size();
    return {world, last, static_cast<double>(world)};
  }

  /// An idle rank's part in a pass that the busy ones are running.
  void obey(const Command& command) {
    if (command.kind == Command::Kind::unshard) {
      units_.at(command.subject).unshard();
      units_[command.subject].reshard();
    } else if (command.kind == Command::Kind::begin_round) {
      begin_round(command.round);
    } else {
      reducer_.reduce_next();
    }
  }

  /// Frees prefetched units that a pass never used, and any that an exception left unsharded.
  void clean_up() {
    for (const std::size_t unit : std::exchange(running_, {})) {
      units_[unit].reshard();
    }
    for (Unit& unit : units_) {
      unit.drop_prefetch();
    }
    fetched_.clear();
    marks_.clear();
  }

  /// Forgets all passes, so that no later backward concerns the model.
  void detach() {
    log_ = {};
    running_.clear();
  }

 private:
  bool on_helper_thread() const { return std::this_thread::get_id() != rank_thread_; }

  bool trainable() const {
    return any_where(units_, [](const Unit& unit) {
      return any_where(unit.flats(), [](const Flat& flat) { return flat.trainable(); });
    });
  }

  void mark(std::size_t unit, bool begins_call) {
    if (graph().recording && !graph().replaying) {
      log_.add({unit, begins_call, graph().next_number});
    }
  }

  void prefetch(std::size_t unit) {
    if (unit != never && channel_.overlaps() && policy_.shards_parameters()) {
      units_[unit].prefetch();
    }
  }

  void drop_fetched() {
    for (const std::size_t unit : std::exchange(fetched_, {})) {
      units_[unit].drop_prefetch();
    }
  }

  /// Every node from `number` up has run. Backward enters a call where forward left it.
  void unwind_to(std::size_t number) {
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
    // At stage 3 only the end of a call may set off a reduction, or ranks that ran different ops
    // could disagree on its place among the all-gathers.
    if (!policy_.shards_parameters() || number == 0) {
      reduce_complete_buckets(number);
    }
  }

  std::size_t next_in_backward() const {
    for (std::size_t index = marks_.size(); index > 0; --index) {
      if (const Mark& mark = marks_[index - 1]; !mark.begins_call && mark.unit != running_.back()) {
        return mark.unit;
      }
    }
    return never;
  }

  void reduce_complete_buckets(std::size_t number) {
    const auto incomplete = [&](std::size_t unit) {
      return calls_left_[unit] != 0 || units_[unit].first_use() < number;
    };
    for (const Reducer::Bucket* bucket = reducer_.next();
         bucket != nullptr && !any_where(bucket->units, incomplete); bucket = reducer_.next()) {
      reducer_.reduce_next();
    }
  }

  /// Fixes, for the whole run, the order in which units are prefetched and reduced. It is that of
  /// their first calls in the first pass, on whichever rank came to each latest. It decides only
  /// what waits for what, never the result.
  void agree_on_order() {
    std::vector<std::int64_t> first_call(units_.size(), 0);  // 0 for never.
    for (std::size_t index = marks_.size(); index > 0; --index) {
      first_call[marks_[index - 1].unit] = static_cast<std::int64_t>(index);
    }
    channel_.group().all_reduce_control(first_call, Op::max, "the order of the layers", caller());
    std::vector<std::size_t> keys(units_.size(), 0);  // The root's stays 0, so it comes first.
    for (std::size_t unit = 1; unit < keys.size(); ++unit) {
      keys[unit] = static_cast<std::size_t>(first_call[unit]);
    }
    std::vector<std::size_t> order = argsort(keys);
    following_.assign(units_.size(), never);
    std::size_t previous = 0;
    for (const std::size_t unit : order) {
      if (unit != 0 && first_call[unit] != 0) {
        following_[std::exchange(previous, unit)] = unit;
      }
    }
    std::reverse(order.begin(), order.end());
    reducer_.set_order(std::move(order));
  }

  Units& units_;
  Reducer& reducer_;
  const Policy& policy_;
  Channel& channel_;
  std::thread::id rank_thread_ = std::this_thread::get_id();

  CallLog log_;
  std::size_t depth_ = 0;                // The calls that forward is inside.
  std::vector<std::size_t> fetched_;     // The units that `fetch` has unsharded.
  std::vector<std::size_t> following_;   // By unit: the one that forward is expected to need next.
  LightVector<Mark> marks_;              // Those that this backward pass has yet to reach.
  std::vector<std::size_t> calls_left_;  // By unit: its calls that this pass has yet to finish.
  std::vector<std::size_t> running_;     // The units that backward is inside, outermost first.
};

}  // namespace lockstep::detail
