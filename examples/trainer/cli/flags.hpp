#pragma once

// The table of every flag, which the parser, the help and the config reader all work from.

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// The kind of value that a flag takes.
struct FlagValue {
  std::string placeholder;  ///< For the help. A switch has none.
  std::string expected;     ///< Ends the sentence "it must be ...".
  std::function<bool(Settings&, const std::string&)> store;  ///< False if the text is wrong.
  bool many = false;
};

struct Flag {
  std::string name;
  FlagValue value;
  std::string help;
  std::string group{};  ///< Its heading in the help, which `all_flags` fills in.

  /// Whether the command lists this flag or its group.
  bool belongs_to(std::string_view command) const;
};

// Each group has a file in flags/.
std::vector<Flag> data_flags();
std::vector<Flag> record_flags();
std::vector<Flag> model_flags();
std::vector<Flag> adapter_flags();
std::vector<Flag> optimizer_flags();
std::vector<Flag> rank_flags();
std::vector<Flag> output_flags();
std::vector<Flag> sampling_flags();
std::vector<Flag> export_flags();
std::vector<Flag> chat_flags();
std::vector<Flag> paper_flags();

const std::vector<Flag>& all_flags();

/// Null if there is none.
const Flag* find_flag(std::string_view name);

/// The flag of `command` that someone who typed `wrong` most likely meant. Null if none is close.
const Flag* nearest_flag(std::string_view wrong, std::string_view command);

}  // namespace lockstep::trainer
