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
  std::string placeholder;                        ///< For the help. A switch has none.
  std::string expected;                           ///< Ends the sentence "it must be ...".
  std::function<bool(const std::string&)> store;  ///< False if the text is wrong.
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

// Each group has a file in flags/. Its flags store their values in `into`.
std::vector<Flag> data_flags(Settings& into);
std::vector<Flag> record_flags(Settings& into);
std::vector<Flag> model_flags(Settings& into);
std::vector<Flag> adapter_flags(Settings& into);
std::vector<Flag> objective_flags(Settings& into);
std::vector<Flag> optimizer_flags(Settings& into);
std::vector<Flag> rank_flags(Settings& into);
std::vector<Flag> output_flags(Settings& into);
std::vector<Flag> sampling_flags(Settings& into);
std::vector<Flag> scoring_flags(Settings& into);
std::vector<Flag> export_flags(Settings& into);
std::vector<Flag> chat_flags(Settings& into);
std::vector<Flag> paper_flags(Settings& into);

/// For looking flags up. To store their values, use `read_settings`.
const std::vector<Flag>& all_flags();

/// Null if there is none.
const Flag* find_flag(std::string_view name);

/// The flag of `command` that someone who typed `wrong` most likely meant. Null if none is close.
const Flag* nearest_flag(std::string_view wrong, std::string_view command);

/// Throws an `OptionError` that names the first flag whose value is wrong.
Settings read_settings(const Flags& flags);

/// The flags of `over`, and those of `under` that they neither repeat nor exclude.
Flags overlay(Flags over, Flags under);

}  // namespace lockstep::trainer
