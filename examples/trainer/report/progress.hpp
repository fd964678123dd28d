#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string>
#include <utility>

namespace lockstep::trainer {

/// Draws a bar and `line` over the terminal's last line. The bar leaves `reserved` columns free.
void draw_bar(std::size_t done, std::size_t total, const std::string& line, std::size_t reserved);

/// The loss, the pace and the time left, on standard error: a bar on a terminal, and otherwise a
/// plain line every few seconds.
class Progress {
 public:
  /// It counts `unit`s from `first` up to `total`.
  Progress(std::string unit, std::size_t first, std::size_t total)
      : unit_(std::move(unit)), first_(first), total_(total) {}
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// `tokens` have been read since `first`. `more` follows the loss. Unless it is `news`, a line
  /// may be left out, so that there are not too many. Without a `loss` it shows only the count.
  void show(std::size_t done, std::size_t tokens, std::optional<double> loss,
            const std::string& more = "", bool news = false);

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
