#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> sampling_flags() {
  using namespace values;
  return {
      {"prompt", any_text(&Settings::prompt), "The text to continue"},
      {"tokens", count(&Settings::tokens, 0, 1'000'000'000), "The most to generate (200)"},
      {"temperature", real(&Settings::temperature, not_negative), "0 is greedy (1)"},
      {"top-k", count(&Settings::top_k, 0, 1'000'000'000),
       "Draw from this many of the likeliest; 0 is all (0)"},
  };
}

}  // namespace lockstep::trainer
