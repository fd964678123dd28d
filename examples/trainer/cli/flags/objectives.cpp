#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> objective_flags(Settings& into) {
  using namespace values;
  using enum BaseType;
  constexpr Interval strength{"a number above 0 and at most 1000",
                              [](double value) { return value > 0 && value <= 1000; }};
  ObjectiveSettings& objective = into.objective;
  const auto store_command = [&objective](const std::string& text) {
    objective.reward_command = text;
    return text.find_first_not_of(" \t\r\n") != std::string::npos;
  };
  return {
      {"beta", real(objective.beta, strength),
       "For records with chosen and rejected answers: how near DPO keeps the model to its start "
       "(0.1)"},
      {"teacher", name(objective.teacher, "NAME|FOLDER"),
       "Learn this model's distribution at the tokens that count. It must have the same tokenizer"},
      {"teacher-type", one_of(objective.teacher_type, {f32, bf16, q8, q4}),
       "How its weights are held (the narrowest that loses nothing)"},
      {"reward", choice(objective.rewards_exact_match, {"exact"}, std::vector{true}),
       "Train by GRPO, with 1 for an answer that equals the record's, and otherwise 0"},
      {"reward-command",
       {"CMD", "a shell command", store_command},
       "Or with the rewards of this shell command. It reads a JSON line for each answer, as "
       "predict writes them, and writes a number on a line for each"},
      {"generations", count(objective.generations, 2, 1024), "GRPO's answers to each prompt (8)"},
  };
}

}  // namespace lockstep::trainer
