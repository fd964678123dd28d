#pragma once

// Results go to standard output, and all else to standard error.

#include <filesystem>
#include <string>
#include <string_view>

#include "lockstep/job/run_summary.hpp"
#include "lockstep/report/json_text.hpp"
#include "trainer/system/text.hpp"

namespace lockstep::trainer {

using Json = nlohmann::ordered_json;

/// Writes to standard output, and throws if that fails.
void print(std::string_view text);
void print_json(const Json& value);

/// Prints a model's text: on a terminal, only what is `printable`.
void print_generated(std::string_view text);

/// Writes the report, if the run has a `folder`, and prints the summary.
void show_run(const RunSummary& summary, const std::filesystem::path& folder, bool json);

/// From now on, notes show this name for the run's folder, however it was reached.
void name_open_folder(const std::filesystem::path& out);

void write_note(const std::string& line);

/// The same for a line of the user's own text, in which no option is renamed to a flag.
void write_verbatim(const std::string& line);

/// One line on standard error, from the first process alone.
template <class... Parts>
void note(const Parts&... parts) {
  write_note(concat(parts...));
}

}  // namespace lockstep::trainer
