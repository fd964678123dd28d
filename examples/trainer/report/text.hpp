#pragma once

// Text that is safe to show on a terminal.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/system/text.hpp"

namespace lockstep::trainer {
inline constexpr const char* clear_line = "\r\033[K";

bool on_terminal();
std::size_t terminal_columns();

/// `text`, with `replacement(code)` in place of each control character.
std::string without_controls(std::string_view text, std::string (*replacement)(unsigned));

/// Valid UTF-8 with no control characters but newline and tab, so that it cannot upset a terminal.
std::string printable(std::string_view bytes);

/// The rows, with each column lined up on its right.
std::string table_text(const std::vector<std::vector<std::string>>& rows);

/// `printable`, with each line break shown as its escape, so that a file's name cannot add a line.
std::string one_line(std::string_view bytes);

/// Writes `one_line` to standard error, in the place of any bar of progress.
void print_note(const std::string& line);

}  // namespace lockstep::trainer
