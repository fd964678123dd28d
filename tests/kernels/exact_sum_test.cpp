#include "lockstep/kernels/exact_sum.hpp"

#include <random>
#include <vector>

#include "support/catch.hpp"

using lockstep::detail::ExactSum;

TEST_CASE("an exact sum keeps what floating point would round away") {
  ExactSum total;
  for (const double term : {1e300, 0x1p-1074, -3.0, -1e300, 3.0}) {
    total.add(term);
  }
  CHECK(total.value() == 0x1p-1074);
  total.add(-0.5);
  CHECK(total.value() == -0.5);
  total.add(std::numeric_limits<double>::infinity());
  CHECK(total.value() == std::numeric_limits<double>::infinity());
  total.add(std::nan(""));
  CHECK(std::isnan(total.value()));
}

TEMPLATE_TEST_CASE("no cut changes an exact sum of squares", "", float, double) {
  std::mt19937 draw(3);
  std::normal_distribution<TestType> normal;
  for (const int spread : {0, 10, 14, 50, sizeof(TestType) == 4 ? 60 : 530}) {
    std::vector<TestType> values(5000);
    ExactSum singly;
    for (TestType& value : values) {
      value = std::ldexp(normal(draw),
                         std::min(static_cast<int>(draw() % (2 * spread + 1)) - spread, 50));
      const volatile TestType square = value * value;
      singly.add(square);
    }
    for (int trial = 0; trial < 10; ++trial) {
      const std::size_t cut = draw() % values.size();
      ExactSum left;
      ExactSum right;
      left.add_squares(values.data(), cut);
      right.add_squares(values.data() + cut, values.size() - cut);
      right.add(left);
      CHECK(right.value() == singly.value());
    }
  }
}
