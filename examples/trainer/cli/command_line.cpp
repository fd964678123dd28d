// The only file that includes CLI11.

#include "trainer/cli/command_line.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <array>
#include <utility>

#include "trainer/cli/flags.hpp"

namespace lockstep::trainer {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 5> command_help{{
    {"train", "Train a model from scratch, or fine-tune one"},
    {"eval", "Measure a model's loss and perplexity"},
    {"sample", "Continue a prompt"},
    {"tokenize", "Turn text into a token file"},
    {"plan", "Predict memory and traffic before a run"},
}};

void add_flag(CLI::App& command, const Flag& flag, const std::string& group) {
  const std::string name = "--" + flag.name;
  const bool is_switch = flag.value.placeholder.empty();
  CLI::Option* option = is_switch ? command.add_flag(name) : command.add_option(name);
  option->description(flag.help)->group(group)->type_name(flag.value.placeholder);
  option->multi_option_policy(CLI::MultiOptionPolicy::TakeAll);
  if (flag.value.many) {
    option->expected(1, -1)->allow_extra_args();
  }
}

/// Of a flag that takes one value, the last counts, so that a script's flags can be overridden.
Flags given_flags(const CLI::App& command) {
  Flags flags;
  for (const CLI::Option* option : command.get_options()) {
    const Flag* flag = find_flag(option->get_single_name());
    if (flag != nullptr && option->count() > 0) {
      const std::vector<std::string>& texts = option->results();
      flags[flag->name].assign(flag->value.many ? texts.begin() : texts.end() - 1, texts.end());
    }
  }
  return flags;
}

}  // namespace

std::optional<Call> parse_command_line(std::vector<std::string> arguments) {
  CLI::App app(
      "Trains language models on CPUs with DDP and ZeRO, with the same bits at any world size.\n"
      "With no arguments, it trains a tiny GPT on the library's sources, on 4 ranks.",
      "lockstep");
  app.set_version_flag("--version", "lockstep " LOCKSTEP_VERSION);
  app.require_subcommand(1);
  app.get_formatter()->column_width(28);
  for (const auto& [name, help] : command_help) {
    CLI::App& command = *app.add_subcommand(name, help);
    for (const FlagGroup& group : flag_groups()) {
      for (const Flag& flag : group.flags) {
        if (flag.belongs_to(name)) {
          add_flag(command, flag, group.title);
        }
      }
    }
  }

  const std::string first = arguments.at(0);
  const bool known = std::any_of(command_help.begin(), command_help.end(),
                                 [&](const auto& command) { return first == command.first; });
  if (!known && first != "--help" && first != "-h" && first != "--version") {
    refuse_call(first, " is not a command. Begin with train, eval, sample, tokenize or plan");
  }
  try {
    std::reverse(arguments.begin(), arguments.end());  // CLI11 takes them from the back.
    app.parse(arguments);
  } catch (const CLI::Success& request) {
    app.exit(request);
    return std::nullopt;
  } catch (const CLI::ParseError& error) {
    refuse_call(error.what(), ". See lockstep ", first, " --help");
  }
  return Call{first, given_flags(*app.get_subcommand(first))};
}

}  // namespace lockstep::trainer
