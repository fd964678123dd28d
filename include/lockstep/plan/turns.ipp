#pragma once

#include <thread>

#include "lockstep/core/context.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/plan/turns.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void Turns::run(const std::function<void(std::size_t)>& play) {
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

LOCKSTEP_INLINE bool Turns::wait_until(const std::function<bool()>& ready) {
  if (players_.size() > 1) {
    const std::size_t player = current_;
    players_[player].ready = ready;
    pass_turn();
    await_turn(player);
  }
  return !error_ && ready();
}

LOCKSTEP_INLINE void Turns::run_player(std::size_t player,
                                       const std::function<void(std::size_t)>& play) {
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

LOCKSTEP_INLINE void Turns::await_turn(std::size_t player) {
  std::unique_lock lock(mutex_);
  players_[player].woken.wait(lock, [&] { return current_ == player; });
}

LOCKSTEP_INLINE void Turns::pass_turn() {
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

}  // namespace lockstep::detail
