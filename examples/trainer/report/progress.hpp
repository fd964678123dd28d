#pragma once

#include <algorithm>
#include <chrono>
#include <cstddef>
#include <cstdio>
#include <string>
#include <utility>

#include "trainer/report/numbers.hpp"
#include "trainer/report/text.hpp"

namespace lockstep::trainer {

/// The loss, the pace and the time left, on standard error: a bar on a terminal, and otherwise a
/// plain line every few seconds.
class Progress {
 public:
  /// It counts `unit`s from `first` up to `total`.
  Progress(std::string unit, std::size_t first, std::size_t total)
      : unit_(std::move(unit)), first_(first), total_(total) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress() {
    if (bar_drawn_) {
      std::fputs("\n", stderr);
    }
  }

  /// `tokens` have been read since `first`. `more` follows the loss. Unless it is `news`, a line
  /// may be left out, so that there are not too many.
  void show(std::size_t done, std::size_t tokens, double loss, const std::string& more = "",
            bool news = false) {
    const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
    if (seconds < next_seconds_ && done < total_ && !news) {
      return;
    }
    const double pace = static_cast<double>(done - first_) / std::max(seconds, 1e-9);
    const std::string line = concat(
        unit_, ' ', done, '/', total_, "  loss ", fixed_text(loss, 4), more, "  ",
        count_text(static_cast<std::size_t>(static_cast<double>(tokens) / std::max(seconds, 1e-9))),
        " tokens/s  ",
        done < total_ ? duration_text(static_cast<double>(total_ - done) / pace) + " left"
                      : "in " + duration_text(seconds));
    if (!on_terminal()) {
      print_note(line);
      next_seconds_ = seconds + std::clamp(seconds / 10, 2.0, 60.0);
      return;
    }
    // A line that wraps could not be drawn over.
    const std::size_t columns = terminal_columns() - 1;
    const std::size_t room = columns - std::min(columns, 63 + unit_.size() + more.size());
    const std::size_t cells = std::min<std::size_t>(room, 30);
    const std::size_t full = done < total_ ? cells * done / total_ : cells;
    const std::string bar =
        cells == 0 ? "" : '[' + std::string(full, '=') + std::string(cells - full, ' ') + "] ";
    bar_drawn_ = done < total_;
    std::fprintf(stderr, "%s%s%s", clear_line, (bar + line).substr(0, columns).c_str(),
                 bar_drawn_ ? "" : "\n");
    next_seconds_ = seconds + 0.1;
  }

 private:
  using Clock = std::chrono::steady_clock;

  std::string unit_;
  std::size_t first_;
  std::size_t total_;
  Clock::time_point start_ = Clock::now();
  double next_seconds_ = 0;
  bool bar_drawn_ = false;
};

}  // namespace lockstep::trainer
