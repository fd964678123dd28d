#include "trainer/job/rewards.hpp"

#include <cstddef>
#include <nlohmann/json.hpp>
#include <sstream>
#include <string>
#include <vector>

#include "trainer/job/quiz.hpp"
#include "trainer/report/json_text.hpp"
#include "trainer/run/prediction_lines.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/filter.hpp"

namespace lockstep::trainer {
namespace {

/// A line is a number, or an object with one under "reward". True is 1, and false 0.
std::vector<double> rewards_in(const std::string& output, std::size_t answers) {
  constexpr int most_depth = 32;
  const auto not_deep = [](int depth, Json::parse_event_t, Json&) { return depth < most_depth; };
  std::vector<double> rewards;
  std::istringstream lines(output);
  std::size_t number = 0;
  for (std::string line; ++number, std::getline(lines, line);) {
    if (jinja::strip(line).empty()) {
      continue;
    }
    const Json whole = Json::parse(line, not_deep, /*allow_exceptions=*/false);
    const Json& value = whole.is_object() ? member(whole, "reward") : whole;
    if (!value.is_number() && !value.is_boolean()) {
      fail("line ", number, " of its output is ", listed({first_words(line)}),
           ", but must be a JSON number, or an object such as {\"reward\": 0.5}. Other text can "
           "go to standard error");
    }
    rewards.push_back(value.is_boolean() ? (value == true ? 1 : 0) : value.get<double>());
  }
  if (rewards.size() != answers) {
    fail("it wrote ", counted(rewards.size(), "reward"), " for ", counted(answers, "answer"),
         ", but must write a line for each that it reads");
  }
  return rewards;
}

/// The model's text is only ever on the command's standard input, inside JSON strings.
std::vector<double> command_rewards(const Job& job, const Prompts& prompts,
                                    const std::vector<GRPO::Answer>& answers) {
  std::string input;
  for (const GRPO::Answer& answer : answers) {
    OrderedJson record = json_of_field(prompts.queries[answer.prompt].fields);
    record["prediction"] = to_valid_utf8(job.model.decode(answer.ids));
    input += json_text(record) + '\n';
  }
  // The other ranks wait for this one, and must not give up first.
  const FilterLimits limits{.seconds = job.settings.machine.timeout / 2,
                            .seconds_name = "half of --timeout",
                            .output_bytes = 8 * input.size() + (std::size_t{16} << 20U)};
  try {
    return rewards_in(run_filter(job.settings.objective.reward_command, input, limits),
                      answers.size());
  } catch (const Error& error) {
    fail(error.what(),
         ". --reward-command reads a line with a record's fields and a \"prediction\" for ",
         "each answer");
  }
}

}  // namespace

GRPO::Reward reward_for(const Job& job, const Prompts& prompts) {
  return [&job, &prompts](const std::vector<GRPO::Answer>& answers) {
    if (!job.settings.objective.rewards_exact_match) {
      return command_rewards(job, prompts, answers);
    }
    std::vector<double> rewards;
    rewards.reserve(answers.size());
    for (const GRPO::Answer& answer : answers) {
      const std::string right = prompts.queries[answer.prompt].answer.value_or("");
      rewards.push_back(is_exact_match(job.model.decode(answer.ids), right) ? 1 : 0);
    }
    return rewards;
  };
}

}  // namespace lockstep::trainer
