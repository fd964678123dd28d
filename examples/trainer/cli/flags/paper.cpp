#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> paper_flags() {
  using namespace values;
  return {
      {"parameters", count(&Settings::parameters, 1, 1000 * most_steps),
       "Plan for this many parameters, not for a --model"},
      {"activations", size(&Settings::activations, 0), "Further memory that a rank needs (0)"},
      {"bandwidth", size(&Settings::bandwidth, 1, "/s"),
       "What a rank can send in a second; for a --model, compares layouts"},
      {"compute-seconds", real(&Settings::compute_seconds, positive, "SECONDS"),
       "The time of a step's arithmetic"},
  };
}

}  // namespace lockstep::trainer
