#pragma once

// The stages of a pipeline wait for each other's messages, so they must be run together. But a plan
// has only one copy of the model. So each stage gets a thread, and only one of them runs at a time.

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <vector>

namespace lockstep::detail {

class Turns {
 public:
  explicit Turns(std::size_t players) : players_(players) {}

  /// Calls `play` with each player's number, and rethrows the first error.
  void run(const std::function<void(std::size_t)>& play);

  /// Lets the others run until `ready`. Returns false if one has failed, or if all are waiting.
  bool wait_until(const std::function<bool()>& ready);

 private:
  struct Player {
    std::function<bool()> ready = [] { return true; };
    bool done = false;
    std::condition_variable woken;
  };

  void run_player(std::size_t player, const std::function<void(std::size_t)>& play);
  void await_turn(std::size_t player);

  /// To the next player that is ready. If there is none, to one that must then give up.
  void pass_turn();

  std::mutex mutex_;
  std::vector<Player> players_;
  std::size_t current_ = players_.size();  // Nobody, at first.
  std::exception_ptr error_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/plan/turns.ipp"
#endif
