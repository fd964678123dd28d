#include "trainer/system/console.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <cstdlib>
#include <system_error>
#include <utility>

#include "lockstep/data/utf8.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {
namespace {

constexpr const char* clear_line = "\r\033[K";

bool on_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

}  // namespace

std::string json_text(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: ", std::generic_category().message(errno));
  }
}

void print_json(const Json& value) {
  print(json_text(value) + "\n");
}

std::string printable(std::string_view bytes) {
  std::string text;
  for (const char byte : to_valid_utf8(bytes)) {
    const bool control = (byte >= 0 && byte < ' ' && byte != '\n' && byte != '\t') || byte == 0x7f;
    text += control ? std::string_view("\ufffd") : std::string_view(&byte, 1);
  }
  return text;
}

std::string table_text(const Table& rows) {
  std::vector<std::size_t> widths;
  for (const std::vector<std::string>& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (std::size_t column = 0; column < row.size(); ++column) {
      widths[column] = std::max(widths[column], row[column].size());
    }
  }
  std::string text;
  for (const std::vector<std::string>& row : rows) {
    for (std::size_t column = 0; column < row.size(); ++column) {
      text.append(widths[column] - row[column].size() + 2, ' ').append(row[column]);
    }
    text += '\n';
  }
  return text;
}

void write_note(const std::string& line) {
  if (this_process().rank == 0) {
    std::fprintf(stderr, "%s%s\n", on_terminal() ? clear_line : "", printable(line).c_str());
  }
}

Progress::Progress(std::string unit, std::size_t tokens, std::size_t first, std::size_t total)
    : unit_(std::move(unit)), tokens_(tokens), first_(first), total_(total) {}

Progress::~Progress() {
  if (bar_drawn_) {
    std::fputs("\n", stderr);
  }
}

void Progress::show(std::size_t done, double loss) {
  const double seconds = running_.seconds();
  if (seconds < next_seconds_ && done < total_) {
    return;
  }
  const double pace = static_cast<double>(done - first_) / std::max(seconds, 1e-9);
  const std::string line = concat(
      unit_, ' ', done, '/', total_, "  loss ", fixed_text(loss, 4), "  ",
      count_text(static_cast<std::size_t>(pace * static_cast<double>(tokens_))), " tokens/s  ",
      done < total_ ? duration_text(static_cast<double>(total_ - done) / pace) + " left"
                    : "in " + duration_text(seconds));
  if (!on_terminal()) {
    write_note(line);
    next_seconds_ = seconds + std::clamp(seconds / 10, 2.0, 60.0);
    return;
  }
  // A line that wraps could not be drawn over.
  const std::size_t columns = terminal_columns() - 1;
  const std::size_t room = columns - std::min(columns, 63 + unit_.size());
  const std::size_t cells = std::min<std::size_t>(room, 30);
  const std::size_t full = cells * done / total_;
  const std::string bar =
      cells == 0 ? "" : '[' + std::string(full, '=') + std::string(cells - full, ' ') + "] ";
  bar_drawn_ = done < total_;
  std::fprintf(stderr, "%s%s%s", clear_line, (bar + line).substr(0, columns).c_str(),
               bar_drawn_ ? "" : "\n");
  next_seconds_ = seconds + 0.1;
}

}  // namespace lockstep::trainer
