// The only file that includes CLI11.

#include <CLI/CLI.hpp>
#include <algorithm>
#include <utility>

#include "lockstep/chat/jinja/methods.hpp"
#include "lockstep/kernels/cpu.hpp"
#include "trainer/cli/command_line.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/cli/flags.hpp"

namespace lockstep::trainer {
namespace {

void add_flag(CLI::App& command, const Flag& flag) {
  const std::string name = "--" + flag.name;
  const bool is_switch = flag.value.placeholder.empty();
  CLI::Option* option = is_switch ? command.add_flag(name) : command.add_option(name);
  option->description(flag.help)->group(flag.group)->type_name(flag.value.placeholder);
  option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (flag.value.many) {
    option->expected(1, -1)->allow_extra_args();
  }
}

/// CLI11 would take the next argument as the value of `--flag=`, and would read `[name]` as a list.
/// A null character at the end, which no argument can hold, prevents both.
void shield(std::string& argument) {
  const bool no_value = argument.starts_with("--") && argument.find('=') == argument.size() - 1;
  if (no_value || argument.ends_with(']')) {
    argument += '\0';
  }
}

/// As in `--out $EMPTY --overwrite`, where the shell has left nothing of the value.
void refuse_flag_as_value(const Flag& flag, const std::string& text) {
  if (flag.value.placeholder != "TEXT" && text.starts_with("--") &&
      find_flag(text.substr(2, text.find('=') - 2)) != nullptr) {
    refuse_call("--", flag.name, " has no value: the flag ", first_words(text), " follows it");
  }
}

/// Of a flag that takes one value, the last counts, so that a script's flags can be overridden.
Flags given_flags(const CLI::App& command) {
  Flags flags;
  for (const CLI::Option* option : command.get_options()) {
    const Flag* flag = find_flag(option->get_single_name());
    if (flag != nullptr && option->count() > 0) {
      std::vector<std::string> texts = option->results();
      for (std::string& text : texts) {
        std::erase(text, '\0');
        refuse_flag_as_value(*flag, text);
      }
      flags[flag->name].assign(flag->value.many ? texts.begin() : texts.end() - 1, texts.end());
    }
  }
  return flags;
}

void refuse_unknown_flags(const std::vector<std::string>& unused, const std::string& command) {
  for (const std::string& word : unused) {
    const std::size_t dashes = word.find_first_not_of('-');
    if (dashes == 0 || dashes == std::string::npos) {
      continue;
    }
    const std::string typed = word.substr(0, word.find('='));
    const Flag* nearest = nearest_flag(typed.substr(dashes), command);
    refuse_call(command, " has no flag ", first_words(typed), ". ",
                nearest != nullptr ? "Did you mean --" + nearest->name + "?"
                                   : "See lockstep " + command + " --help");
  }
}

}  // namespace

std::optional<Call> parse_command_line(std::vector<std::string> arguments) {
  CLI::App app(
      "Trains language models and classifiers on CPUs, with the same bits at any world size.\n"
      "With no arguments, it trains a tiny GPT on the library's sources, on 4 ranks.",
      "lockstep");
  app.set_version_flag("--version", [] {
    return "lockstep " LOCKSTEP_VERSION "\nkernels: " + std::string(kernels_in_use());
  });
  app.require_subcommand(1);
  app.get_formatter()->column_width(28);
  std::string names;
  for (const Command& command : all_commands()) {
    CLI::App& parser = *app.add_subcommand(command.name, command.help);
    for (const Flag& flag : all_flags()) {
      if (flag.belongs_to(command.name)) {
        add_flag(parser, flag);
      }
    }
    names += (names.empty()                        ? ""
              : &command == &all_commands().back() ? " or "
                                                   : ", ") +
             command.name;
  }

  const std::string first = arguments.at(0);
  if (find_command(first) == nullptr && first != "--help" && first != "-h" &&
      first != "--version") {
    refuse_call(first, " is not a command. Begin with ", names);
  }
  try {
    std::for_each(arguments.begin(), arguments.end(), shield);
    std::reverse(arguments.begin(), arguments.end());  // CLI11 takes them from the back.
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    refuse_unknown_flags(app.remaining(true), first);
    refuse_call(error.what(), ". See lockstep ", first, " --help");
  }
  return Call{first, given_flags(*app.get_subcommand(first))};
}

}  // namespace lockstep::trainer
