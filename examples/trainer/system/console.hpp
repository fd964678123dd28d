#pragma once

// Results go to standard output, and all else to standard error.

#include <chrono>
#include <cstddef>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/system/text.hpp"

namespace lockstep::trainer {

using Json = nlohmann::ordered_json;

/// Always valid: a number that is not finite becomes null, and a byte that is not UTF-8 U+FFFD.
std::string json_text(const Json& value);

/// Writes to standard output, and throws if that fails.
void print(std::string_view text);
void print_json(const Json& value);

/// Valid UTF-8 with no control characters but newline and tab, so that it cannot upset a terminal.
std::string printable(std::string_view bytes);

/// Prints a model's text: on a terminal, only what is `printable`.
void print_generated(std::string_view text);

using Table = std::vector<std::vector<std::string>>;

/// The rows, with each column lined up on its right.
std::string table_text(const Table& rows);

/// From now on, notes show `name` for a folder that is reached as /proc/self/fd/N/.
void name_open_folder(const std::string& name);

void write_note(const std::string& line);

/// One line on standard error, from the first process alone.
template <class... Parts>
void note(const Parts&... parts) {
  write_note(concat(parts...));
}

class Stopwatch {
 public:
  double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// A bar on a terminal, and otherwise a plain line every few seconds.
class Progress {
 public:
  /// It counts `unit`s from `first` up to `total`.
  Progress(std::string unit, std::size_t first, std::size_t total);
  Progress(const Progress&) = delete;
  Progress& operator=(const Progress&) = delete;
  ~Progress();

  /// `tokens` have been read since `first`. `more` follows the loss. Unless it is `news`, a line
  /// may be left out, so that there are not too many.
  void show(std::size_t done, std::size_t tokens, double loss, const std::string& more = "",
            bool news = false);

 private:
  std::string unit_;
  std::size_t first_;
  std::size_t total_;
  Stopwatch running_;
  double next_seconds_ = 0;
  bool bar_drawn_ = false;
};

}  // namespace lockstep::trainer
