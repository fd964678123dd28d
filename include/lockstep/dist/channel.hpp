#pragma once

// How the engine talks to the other ranks.
//
// A rank with no micro-batch in a round runs no model, yet the others need its shards, and it
// needs their gradients. So in such a round the busy ranks give a cue before each collective, and
// the idle ones do as they are cued.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/comm/group.hpp"

namespace lockstep::detail {

struct Cue {
  enum class Kind : std::uint8_t { gather, learn_order, reduce, done };

  Kind kind;
  std::size_t unit = 0;
};

/// The place in the user's program that the engine is working for.
inline Where caller() {
  return context().caller.value_or(Where{});
}

class Channel {
 public:
  Channel(Group& group, bool overlaps) : group_(group), overlaps_(overlaps) {}

  Group& group() const { return group_; }
  bool overlaps() const { return overlaps_; }

  /// Runs `task` on the helper thread when overlapping, and otherwise here and now.
  Request start(std::function<void(Group&, Where)> task) {
    if (overlaps_) {
      return group_.submit(
          [task = std::move(task), &group = group_, where = caller()] { task(group, where); });
    }
    task(group_, caller());
    return {};
  }

  /// Starts a task that has no result to wait for.
  void post(std::function<void(Group&, Where)> task) { posted_.push_back(start(std::move(task))); }

  void finish_posted() {
    for (Request& request : std::exchange(posted_, {})) {
      request.wait();
    }
  }

  /// Whether this rank is busy in a round in which others are idle.
  bool& leading() { return leading_; }

  void give(Cue cue) {
    if (leading_) {
      post([cue](Group& group, Where where) { trade(group, cue, where); });
    }
  }

  Cue take() { return trade(group_, {}, caller()); }

 private:
  /// Idle ranks offer the lowest cue, so the maximum is that of the busy ones.
  static Cue trade(Group& group, Cue cue, Where where) {
    std::array words{static_cast<std::int64_t>(cue.kind), static_cast<std::int64_t>(cue.unit)};
    group.all_reduce_control(words, Op::max, "the cue for idle ranks", where);
    return {static_cast<Cue::Kind>(words[0]), static_cast<std::size_t>(words[1])};
  }

  Group& group_;
  bool overlaps_;
  bool leading_ = false;
  std::vector<Request> posted_;
};

}  // namespace lockstep::detail
