#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

struct Command {
  std::string name;
  std::string help;
  void (*run)(Settings&);
  std::vector<std::string> flags;  ///< Whole groups by their titles, and single flags by name.
};

const std::vector<Command>& all_commands();

/// Null if there is none.
const Command* find_command(std::string_view name);

void train_command(Settings& settings);
void eval_command(Settings& settings);
void predict_command(Settings& settings);
void sample_command(Settings& settings);
void chat_command(Settings& settings);
void tokenize_command(Settings& settings);
void export_command(Settings& settings);
void plan_command(Settings& settings);

}  // namespace lockstep::trainer
