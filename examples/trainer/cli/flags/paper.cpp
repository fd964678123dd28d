#include "trainer/cli/flag_values.hpp"

namespace lockstep::trainer {

std::vector<Flag> paper_flags(Settings& into) {
  using namespace values;
  return {
      {"parameters", count(into.paper.parameters, 1, 1000 * most_steps),
       "Plan for this many parameters, not for a --model"},
      {"activations", size(into.paper.activations, 0), "Further memory that a rank needs (0)"},
      {"bandwidth", bandwidth(into.paper.bandwidth),
       "What a rank can send in a second, as 12MB or 100Mbit; for a --model, compares layouts"},
      {"compute-seconds", real(into.paper.compute_seconds, positive, "SECONDS"),
       "The time of a step's arithmetic"},
  };
}

}  // namespace lockstep::trainer
