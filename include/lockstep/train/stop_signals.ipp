#pragma once

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <string_view>

#include "lockstep/core/inline.hpp"
#include "lockstep/train/stop_signals.hpp"

namespace lockstep {

namespace detail {

// A signal is sent to the process, so this is the one thing that its ranks must share.
inline std::atomic<std::int64_t> first_signal_ms = 0;

inline void on_stop_signal(int number) {
  timespec now{};
  ::clock_gettime(CLOCK_MONOTONIC, &now);
  const std::int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1'000'000 + 1;
  std::int64_t first_ms = 0;
  if (first_signal_ms.compare_exchange_strong(first_ms, now_ms)) {
    constexpr std::string_view hint = "\nStopping after this step. Ctrl-C again ends it at once.\n";
    if (number == SIGINT && ::isatty(STDERR_FILENO) != 0) {
      [[maybe_unused]] const ssize_t written = ::write(STDERR_FILENO, hint.data(), hint.size());
    }
    return;
  }
  // Wrappers such as timeout(1) deliver one signal twice: to the process, and then to its group.
  constexpr std::int64_t echo_ms = 20;
  if (number == SIGINT && now_ms - first_ms > echo_ms) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
}

}  // namespace detail

LOCKSTEP_INLINE void catch_stop_signals() {
  struct sigaction action {};
  action.sa_handler = detail::on_stop_signal;
  action.sa_flags = SA_RESTART;
  ::sigaction(SIGINT, &action, nullptr);
  ::sigaction(SIGTERM, &action, nullptr);
  if (std::signal(SIGHUP, SIG_IGN) != SIG_IGN) {  // Under nohup it stays ignored.
    ::sigaction(SIGHUP, &action, nullptr);
  }
  // Ctrl-C also ends a `tee` that reads the progress, which must not end this before it has saved.
  std::signal(SIGPIPE, SIG_IGN);
}

LOCKSTEP_INLINE bool stop_requested() {
  return detail::first_signal_ms != 0;
}

}  // namespace lockstep
