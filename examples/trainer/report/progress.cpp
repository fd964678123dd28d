#include "trainer/report/progress.hpp"

#include <algorithm>
#include <cstdio>

#include "trainer/report/numbers.hpp"
#include "trainer/report/text.hpp"

namespace lockstep::trainer {

void draw_bar(std::size_t done, std::size_t total, const std::string& line, std::size_t reserved) {
  // A line that wraps could not be drawn over.
  const std::size_t columns = terminal_columns() - 1;
  const std::size_t cells = std::min<std::size_t>(columns - std::min(columns, reserved), 30);
  const std::size_t full = done < total ? cells * done / total : cells;
  const std::string bar =
      cells == 0 ? "" : '[' + std::string(full, '=') + std::string(cells - full, ' ') + "] ";
  std::fprintf(stderr, "%s%s", clear_line, (bar + line).substr(0, columns).c_str());
}

Progress::~Progress() {
  if (bar_drawn_) {
    std::fputs("\n", stderr);
  }
}

void Progress::show(std::size_t done, std::size_t tokens, std::optional<double> loss,
                    const std::string& more, bool news) {
  const double seconds = std::chrono::duration<double>(Clock::now() - start_).count();
  if ((seconds < next_seconds_ && done < total_ && !news) || (!loss && done == first_)) {
    return;
  }
  const double pace = static_cast<double>(done - first_) / std::max(seconds, 1e-9);
  const auto speed =
      static_cast<std::size_t>(static_cast<double>(tokens) / std::max(seconds, 1e-9));
  const std::string line =
      concat(unit_, ' ', done, '/', total_,
             loss ? concat("  loss ", fixed_text(*loss, 4), more,
                           tokens > 0 ? "  " + count_text(speed) + " tokens/s" : "")
                  : "",
             "  ",
             done < total_ ? duration_text(static_cast<double>(total_ - done) / pace) + " left"
                           : "in " + duration_text(seconds));
  if (!on_terminal()) {
    print_note(line);
    next_seconds_ = seconds + std::clamp(seconds / 10, 2.0, 60.0);
    return;
  }
  draw_bar(done, total_, line, 63 + unit_.size() + more.size());
  bar_drawn_ = done < total_;
  std::fputs(bar_drawn_ ? "" : "\n", stderr);
  next_seconds_ = seconds + 0.1;
}

}  // namespace lockstep::trainer
