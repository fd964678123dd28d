#include "trainer/forecast/largest_rows.hpp"

#include "support/catch.hpp"

namespace lockstep::testing::largest_rows {

using Sizes = std::vector<std::pair<std::size_t, std::size_t>>;

Sizes candidates_of(const trainer::LargestRows& rows) {
  Sizes sizes;
  for (const Examples::Size row : rows.candidates()) {
    sizes.emplace_back(row.inputs, row.targets);
  }
  return sizes;
}

TEST_CASE("a plan considers the rows that no other exceeds in both length and counted tokens") {
  trainer::LargestRows rows;
  rows.add_step({{100, 90}, {80, 70}, {500, 5}}, 2);
  rows.add_step({{300, 40}, {305, 30}, {200, 10}}, 2);
  CHECK(candidates_of(rows) == Sizes{{100, 90}, {305, 40}, {500, 5}});
  CHECK(rows.most_inputs(1) == 500);
  CHECK(rows.most_inputs(2) == 300 + 305);
}

}  // namespace lockstep::testing::largest_rows
