#pragma once

// Results go to standard output, and all else to standard error.

#include <filesystem>
#include <string>
#include <string_view>

#include "trainer/system/text.hpp"

namespace lockstep::trainer {

using OrderedJson = nlohmann::ordered_json;

/// Writes to standard output, and throws if that fails.
void print(std::string_view text);
void print_json(const OrderedJson& value);

/// Prints a model's text: on a terminal, only what is `printable`.
void print_generated(std::string_view text);

inline constexpr std::string_view descriptor_folder = "/proc/self/fd/";

/// From now on, notes show this name for the run's folder, however it was reached.
void name_open_folder(const std::filesystem::path& out);

/// A run writes through /proc/self/fd/N/, so an error may name that. This puts the name back.
std::string with_folder_name(std::string message);

void write_note(const std::string& line);

/// The same for a line that has the user's data in it, which stays exactly as it is.
void quote(const std::string& line);

/// One line on standard error, from the first process alone.
template <class... Parts>
void note(const Parts&... parts) {
  write_note(concat(parts...));
}

}  // namespace lockstep::trainer
