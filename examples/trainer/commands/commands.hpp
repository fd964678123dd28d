#pragma once

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

void train_command(Settings settings);
void eval_command(Settings settings);
void sample_command(Settings settings);
void tokenize_command(const Settings& settings);
void plan_command(Settings settings);

}  // namespace lockstep::trainer
