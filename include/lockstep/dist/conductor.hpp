#pragma once

// When things happen. The conductor follows the model's forward and backward passes: it makes each
// unit usable just before its layer runs, asks for the next one meanwhile, puts it away after, and
// tells the reducer as each bucket's gradients become complete.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>
#include <optional>
#include <vector>

#include "lockstep/dist/reducer.hpp"
#include "lockstep/dist/tape.hpp"

namespace lockstep::detail {

class Conductor {
 public:
  Conductor(Units& units, Reducer& reducer, const Policy& policy, Channel& channel)
      : units_(units), reducer_(reducer), policy_(policy), channel_(channel) {}

  // Forward.

  void enter(std::size_t unit) {
    units_[unit].acquire();
    if (!graph().replaying && !following_.empty()) {
      prefetch(following_[unit]);
    }
    mark(unit, true);
  }

  void leave(std::size_t unit) {
    mark(unit, false);
    units_[unit].release();
  }

  // Backward.

  /// Takes up the calls that made the nodes `numbers`. Returns whether the pass concerns the model.
  bool rewind(Range numbers) {
    abandon();
    marks_ = tape_.take(numbers);
    calls_left_.assign(units_.size(), 0);
    for (const Mark& mark : marks_) {
      calls_left_[mark.unit] += mark.begins_call ? 1 : 0;
    }
    return !marks_.empty() || std::any_of(units_.begin(), units_.end(), [](Unit& unit) {
      return unit.gradients() != nullptr && unit.gradients()->first_use() != never;
    });
  }

  void begin_round(Round round) {
    if (following_.empty()) {
      learn_order();
    }
    reducer_.begin_round(round);
  }

  /// Every node from `number` up has run.
  void reach(std::size_t number) {
    while (!marks_.empty() && marks_.back().number >= number) {
      const Mark mark = marks_.back();
      marks_.pop_back();
      if (mark.begins_call) {
        units_[mark.unit].release();
        running_.pop_back();
        --calls_left_[mark.unit];
        reduce_complete(number);
      } else {
        units_[mark.unit].acquire();
        running_.push_back(mark.unit);
        prefetch(next_in_backward());
      }
    }
    // At stage 3 only marks may set off a reduction, or ranks could disagree on its place among the
    // gathers.
    if (!policy_.shards_parameters() || number == 0) {
      reduce_complete(number);
    }
  }

  /// Takes an idle rank's part in a round. `round` is unset if there is no backward.
  void follow(const std::optional<Round>& round) {
    bool begun = false;
    for (Cue cue = channel_.take(); cue.kind != Cue::Kind::done; cue = channel_.take()) {
      if (cue.kind == Cue::Kind::gather) {
        units_.at(cue.unit).acquire();
        units_[cue.unit].release();
        continue;
      }
      if (!std::exchange(begun, true)) {
        begin_round(round.value());
      }
      if (cue.kind == Cue::Kind::reduce) {
        reducer_.reduce_next();
      }
    }
  }

  /// Lets go of what a pass left behind: a wrong guess at the next unit, or anything at all if an
  /// exception ended it.
  void abandon() {
    for (const std::size_t unit : std::exchange(running_, {})) {
      units_[unit].release();
    }
    for (Unit& unit : units_) {
      unit.withdraw();
    }
    marks_.clear();
  }

  /// Forgets the forward passes that no backward has followed.
  void clear_tape() { tape_.take({0, never}); }

 private:
  void mark(std::size_t unit, bool begins_call) {
    if (graph().recording && !graph().replaying) {
      tape_.add({unit, begins_call, graph().next_number});
    }
  }

  void prefetch(std::size_t unit) {
    if (unit != never && channel_.overlaps() && policy_.shards_parameters()) {
      units_[unit].request();
    }
  }

  std::size_t next_in_backward() const {
    const auto next = std::find_if(marks_.rbegin(), marks_.rend(), [&](const Mark& mark) {
      return !mark.begins_call && mark.unit != running_.back();
    });
    return next == marks_.rend() ? never : next->unit;
  }

  void reduce_complete(std::size_t number) {
    const auto complete = [&](std::size_t unit) {
      return calls_left_[unit] == 0 && units_[unit].gradients()->first_use() >= number;
    };
    for (const Reducer::Bucket* bucket = reducer_.next();
         bucket != nullptr && std::all_of(bucket->units.begin(), bucket->units.end(), complete);
         bucket = reducer_.next()) {
      reducer_.reduce_next();
    }
  }

  /// The order in which the first forward pass called the units, on whichever rank called each
  /// last, holds for the whole run. It decides only what waits for what, never the result.
  void learn_order() {
    channel_.give({Cue::Kind::learn_order});
    std::vector<std::int64_t> first_call(units_.size(), 0);  // 0 for never.
    for (std::size_t index = marks_.size(); index > 0; --index) {
      first_call[marks_[index - 1].unit] = static_cast<std::int64_t>(index);
    }
    channel_.group().all_reduce_control(first_call, Op::max, "the order of the layers", caller());
    std::vector<std::size_t> order(units_.size());
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin() + 1, order.end(), [&](std::size_t left, std::size_t right) {
      return first_call[left] == first_call[right] ? left < right
                                                   : first_call[left] < first_call[right];
    });
    following_.assign(units_.size(), never);
    std::size_t previous = 0;
    for (const std::size_t unit : order) {
      if (unit != 0 && first_call[unit] != 0) {
        following_[std::exchange(previous, unit)] = unit;
      }
    }
    reducer_.make_buckets({order.rbegin(), order.rend()});
  }

  Units& units_;
  Reducer& reducer_;
  const Policy& policy_;
  Channel& channel_;

  Tape tape_;
  std::vector<std::size_t> following_;   // By unit: the one that forward is expected to need next.
  std::vector<Mark> marks_;              // Those that this backward pass has yet to reach.
  std::vector<std::size_t> calls_left_;  // By unit.
  std::vector<std::size_t> running_;     // The units that backward is inside, outermost first.
};

}  // namespace lockstep::detail
