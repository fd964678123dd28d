#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> sampling_flags(Settings& into) {
  using namespace values;
  constexpr Interval chance{"a number from 0 to 1",
                            [](double value) { return value >= 0 && value <= 1; }};
  return {
      {"prompt", any_text(into.prompt),
       "The text to continue; for chat, the one message to answer"},
      {"tokens", count(into.sampling.tokens, 0, 1'000'000'000),
       "The most to generate (1000; for sample, 200; for GRPO, 256, or with --reward exact a "
       "little more than the longest answer)"},
      {"temperature", real(into.sampling.temperature, not_negative),
       "0 is greedy (0; 1 for sample, or with --top-k or --top-p)"},
      {"top-k", count(into.sampling.top_k, 0, 1'000'000'000),
       "Draw from this many of the likeliest; 0 is all (0)"},
      {"top-p", real(into.sampling.top_p, chance),
       "Of those, from the fewest whose chances add up to this (1)"},
  };
}

std::vector<Flag> scoring_flags(Settings& into) {
  return {{"generate", values::on_or_off(into.generate),
           "Also answer each record, and give the share of answers that match exactly"},
          {"reference", values::name(into.objective.reference, "NAME|FOLDER"),
           "For chosen and rejected answers: the model that DPO compares with (the run's own, or "
           "else an adapter's base)"}};
}

std::vector<Flag> chat_flags(Settings& into) {
  return {{"system", values::any_text(into.reading.system),
           "The system message of conversations that have none. train saves it with the model"}};
}

}  // namespace lockstep::trainer
