#pragma once

// The stages of a pipeline wait for each other's messages, so they must be run together. But a plan
// has only one copy of the model. So each stage gets a thread, and only one of them runs at a time.

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

#include "lockstep/core/context.hpp"

namespace lockstep::detail {

class Turns {
 public:
  explicit Turns(std::size_t players) : players_(players) {}

  /// Calls `play` with each player's number, and rethrows the first error.
  void run(const std::function<void(std::size_t)>& play) {
    if (players_.size() == 1) {
      play(0);
      return;
    }
    std::vector<std::thread> threads;
    threads.reserve(players_.size());
    for (std::size_t player = 0; player < players_.size(); ++player) {
      try {
        threads.emplace_back([&, player, callers = context()] {
          context() = callers;
          run_player(player, play);
        });
      } catch (...) {  // The system has refused a thread.
        error_ = std::current_exception();
        players_[player].done = true;
      }
    }
    pass_turn();
    for (std::thread& thread : threads) {
      thread.join();
    }
    if (error_) {
      std::rethrow_exception(error_);
    }
  }

  /// Lets the others run until `ready`. Returns false if one has failed, or if all are waiting.
  bool wait_until(const std::function<bool()>& ready) {
    if (players_.size() > 1) {
      const std::size_t player = current_;
      players_[player].ready = ready;
      pass_turn();
      await_turn(player);
    }
    return !error_ && ready();
  }

 private:
  struct Player {
    std::function<bool()> ready = [] { return true; };
    bool done = false;
    std::condition_variable woken;
  };

  void run_player(std::size_t player, const std::function<void(std::size_t)>& play) {
    await_turn(player);
    try {
      if (!error_) {
        play(player);
      }
    } catch (...) {
      error_ = error_ ? error_ : std::current_exception();
    }
    players_[player].done = true;
    pass_turn();
  }

  void await_turn(std::size_t player) {
    std::unique_lock lock(mutex_);
    players_[player].woken.wait(lock, [&] { return current_ == player; });
  }

  /// To the next player that is ready. If there is none, to one that must then give up.
  void pass_turn() {
    const std::lock_guard lock(mutex_);
    for (const bool gives_up : {false, true}) {
      for (std::size_t step = 1; step <= players_.size(); ++step) {
        const std::size_t next = (current_ + step) % players_.size();
        if (!players_[next].done && (gives_up || players_[next].ready())) {
          current_ = next;
          players_[next].woken.notify_one();
          return;
        }
      }
    }
  }

  std::mutex mutex_;
  std::vector<Player> players_;
  std::size_t current_ = players_.size();  // Nobody, at first.
  std::exception_ptr error_;
};

}  // namespace lockstep::detail
