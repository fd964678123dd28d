#include "trainer/report/text.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

namespace lockstep::trainer {

bool on_terminal() {
  const char* kind = std::getenv("TERM");
  return ::isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

std::size_t terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

namespace {

/// The bytes of the control character that starts `text`, which is UTF-8, or else 0. From U+0080 to
/// U+009F they take two, and terminals obey those too.
std::size_t control_bytes(std::string_view text) {
  const auto first = static_cast<unsigned char>(text[0]);
  if (first == 0xC2) {
    return static_cast<unsigned char>(text[1]) < 0xA0 ? 2 : 0;
  }
  return (first < ' ' && first != '\n' && first != '\t') || first == 0x7F ? 1 : 0;
}

}  // namespace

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

std::string printable(std::string_view bytes) {
  return without_controls(to_valid_utf8(bytes), [](unsigned) { return std::string("\ufffd"); });
}

std::string table_text(const std::vector<std::vector<std::string>>& rows) {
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

std::string one_line(std::string_view bytes) {
  std::string text;
  for (const char byte : printable(bytes)) {
    text += byte == '\n' ? std::string_view("\\n") : std::string_view(&byte, 1);
  }
  return text;
}

void print_note(const std::string& line) {
  std::fprintf(stderr, "%s%s\n", on_terminal() ? clear_line : "", one_line(line).c_str());
}

}  // namespace lockstep::trainer
