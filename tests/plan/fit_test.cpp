#include "lockstep/plan/fit.hpp"

#include "support/catch.hpp"

namespace lockstep::testing {

TEST_CASE("the first way that fits is the quickest, and otherwise the nearest is given") {
  const MemoryChoices given{.stage = 1, .micro_batch = 4, .thread_ranks = 2};
  const auto peak_of = [](const MemoryChoices& way) {
    return 100 - 10 * static_cast<std::size_t>(way.stage) - (way.recompute ? 15 : 0) -
           (way.offload ? 20 : 0);
  };
  const std::vector<MemoryChoices> ways = ways_to_save_memory(given);
  CHECK(ways.size() == 64);
  CHECK(first_fit(ways, 100, peak_of).choices == MemoryChoices{0, false, 4, false, 2});
  CHECK(first_fit(ways, 70, peak_of).choices == MemoryChoices{3, false, 4, false, 2});
  CHECK(first_fit(ways, 69, peak_of).choices == MemoryChoices{2, true, 4, false, 2});
  CHECK(first_fit(ways, 50, peak_of).choices == MemoryChoices{3, false, 4, true, 2});
  for (const std::size_t budget : {34, 1}) {
    CHECK_FALSE(first_fit(ways, budget, peak_of).fits);
    CHECK(first_fit(ways, budget, peak_of).peak == 35);
  }
  CHECK_FALSE(first_fit(detail::stages_to_try(given), 50, peak_of).fits);
  CHECK(ways_to_save_memory({.recompute = true, .offload = true}).size() == 4);
}

}  // namespace lockstep::testing
