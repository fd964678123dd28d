#include "lockstep/core/range.hpp"

#include "lockstep/core/random.hpp"
#include "support/catch.hpp"

using namespace lockstep;

TEST_CASE("chunk_bounds gives the first ranks one element more") {
  CHECK(chunk_bounds(10, 4) == std::vector<Range>{{0, 3}, {3, 6}, {6, 8}, {8, 10}});
  CHECK(chunk_bounds(2, 3) == std::vector<Range>{{0, 1}, {1, 2}, {2, 2}});
  CHECK_THROWS_WITH(chunk_bounds(5, 0), contains("0 parts"));
}

TEST_CASE("chunks tile any count and differ by at most one element") {
  const Random random(1);
  for (std::uint64_t trial = 0; trial < 200; ++trial) {
    const std::size_t count = random.below(500, 2 * trial);
    const auto chunks = chunk_bounds(count, 1 + random.below(40, 2 * trial + 1));
    std::size_t next = 0;
    for (const Range& chunk : chunks) {
      REQUIRE(chunk.begin == next);
      REQUIRE(chunks.front().size() - chunk.size() <= 1);
      next = chunk.end;
    }
    REQUIRE(next == count);
  }
}

TEST_CASE("random sequences are uniform and their forks are uncorrelated") {
  const Random first = Random(7).fork(0);
  const Random second = Random(7).fork(1);
  const std::uint64_t draws = 100000;
  double mean = 0;
  double covariance = 0;
  for (std::uint64_t index = 0; index < draws; ++index) {
    mean += first.uniform(index) / draws;
    covariance += (first.uniform(index) - 0.5) * (second.uniform(index) - 0.5) / draws;
  }
  CHECK(mean == Approx(0.5).margin(0.004));      // Four standard errors.
  CHECK(covariance == Approx(0).margin(0.001));  // Likewise.
}
