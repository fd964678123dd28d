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
  std::string_view commands;  ///< Those that take it, separated by spaces.
  FlagValue value;
  std::string help;

  bool belongs_to(std::string_view command) const {
    return commands.find(command) != std::string_view::npos;
  }
};

struct FlagGroup {
  std::string title;
  std::vector<Flag> flags;
};

const std::vector<FlagGroup>& flag_groups();

/// Null if there is none.
const Flag* find_flag(std::string_view name);

}  // namespace lockstep::trainer
