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

/// The bytes of the control character that starts `text`, which is UTF-8, or else 0. From U+0080 to
/// U+009F they take two, and terminals obey those too.
std::size_t control_bytes(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first == 0xC2) {
    return static_cast<unsigned char>(text[1]) < 0xA0 ? 2 : 0;
  }
  return (first < ' ' && first != '\n' && first != '\t') || first == 0x7F ? 1 : 0;
}

/// `text`, with `replacement(code)` in place of each control character.
std::string without_controls(std::string_view text, std::string (*replacement)(unsigned)) {
  std::string safe;
  while (!text.empty()) {
    const std::size_t control = control_bytes(text);
    if (control == 0) {
      safe += text[0];
    } else {
      safe += replacement(static_cast<unsigned char>(text[control - 1]));
    }
    text.remove_prefix(std::max<std::size_t>(control, 1));
  }
  return safe;
}

std::string open_folder_name;  // Set before any rank starts.

/// The library's messages name its own options, and paths as it was given them.
std::string in_the_users_terms(std::string line) {
  constexpr std::string_view option = "CommOptions::timeout";
  if (const std::size_t at = line.find(option); at != std::string::npos) {
    line.replace(at, option.size(), "--timeout");
  }
  constexpr std::string_view anchor = "/proc/self/fd/";
  for (std::size_t at = 0;
       !open_folder_name.empty() && (at = line.find(anchor, at)) != std::string::npos; ++at) {
    const std::size_t end = line.find_first_not_of("0123456789", at + anchor.size());
    if (end != std::string::npos && line[end] == '/') {
      line.replace(at, end - at, open_folder_name);
    }
  }
  return line;
}

}  // namespace

std::string json_text(const Json& value) {
  const auto escaped = [](unsigned code) {
    constexpr std::string_view digits = "0123456789abcdef";
    return concat("\\u00", digits[code / 16], digits[code % 16]);
  };
  return without_controls(value.dump(-1, ' ', false, Json::error_handler_t::replace), escaped);
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    fail("cannot write to standard output: ", std::generic_category().message(errno));
  }
}

void print_generated(std::string_view text) {
  print(::isatty(STDOUT_FILENO) != 0 ? printable(text) : text);
}

void print_json(const Json& value) {
  print(json_text(value) + "\n");
}

std::string printable(std::string_view bytes) {
  return without_controls(to_valid_utf8(bytes), [](unsigned) { return std::string("\ufffd"); });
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

void name_open_folder(const std::string& name) {
  open_folder_name =
      name.size() > 1 && name.ends_with('/') ? name.substr(0, name.size() - 1) : name;
}

void write_note(const std::string& line) {
  if (this_process().rank == 0) {
    std::fprintf(stderr, "%s%s\n", on_terminal() ? clear_line : "",
                 printable(in_the_users_terms(line)).c_str());
  }
}

Progress::Progress(std::string unit, std::size_t first, std::size_t total)
    : unit_(std::move(unit)), first_(first), total_(total) {}

Progress::~Progress() {
  if (bar_drawn_) {
    std::fputs("\n", stderr);
  }
}

void Progress::show(std::size_t done, std::size_t tokens, double loss, const std::string& more,
                    bool news) {
  const double seconds = running_.seconds();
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
    write_note(line);
    next_seconds_ = seconds + std::clamp(seconds / 10, 2.0, 60.0);
    return;
  }
  // A line that wraps could not be drawn over.
  const std::size_t columns = terminal_columns() - 1;
  const std::size_t room = columns - std::min(columns, 63 + unit_.size() + more.size());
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
