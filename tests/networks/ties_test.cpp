// Where the gradient goes among equal elements. The expected values are those of PyTorch 2.13.

#include <cmath>

#include "lockstep/nn.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing::ties {

using Reduction = std::function<Tensor(const Tensor&)>;

Numbers gradient_of(const Reduction& op, const Numbers& values = {1, 3, 3, 3, 1, 1}) {
  const Parameter x(doubles({2, 3}, values));
  sum(op(x)).backward();
  return x.grad().to_vector();
}

TEST_CASE("ties share the gradient of a whole max or min, and of one over several dimensions") {
  const double third = 1.0 / 3;
  const Numbers largest{0, third, third, third, 0, 0};
  const Numbers least{third, 0, 0, 0, third, third};
  CHECK(gradient_of([](auto& x) { return max(x); }) == largest);
  CHECK(gradient_of([](auto& x) { return max(x, {0, 1}); }) == largest);
  CHECK(gradient_of([](auto& x) { return min(x); }) == least);
  CHECK(gradient_of([](auto& x) { return min(x, {1, 0}, true); }) == least);
  CHECK(gradient_of([](auto& x) { return amax(x, 1); }) == Numbers{0, 0.5, 0.5, 1, 0, 0});
  CHECK(gradient_of([](auto& x) { return amin(x, 1); }) == Numbers{1, 0, 0, 0, 0.5, 0.5});
  const double nan = std::nan("");
  CHECK(gradient_of([](auto& x) { return max(x); }, {1, nan, 3, nan, 1, 1}) ==
        Numbers{0, 0.5, 0, 0.5, 0, 0});
  CHECK(op_slope_error({{2, 3, 4}}, [](auto& x) { return amin(x[0], {0, 2}); }) < slope_tolerance);
}

TEST_CASE("the first of ties gets the gradient along one dimension, and in pooling") {
  CHECK(gradient_of([](auto& x) { return max(x, 1); }) == Numbers{0, 1, 0, 1, 0, 0});
  CHECK(gradient_of([](auto& x) { return min(x, 1); }) == Numbers{1, 0, 0, 0, 1, 0});
  CHECK(gradient_of([](auto& x) {
          return max_pool2d(reshape(x, {1, 1, 2, 3}), 2);
        }) == Numbers{0, 1, 0, 0, 0, 0});
}

TEST_CASE("a tie gets half the gradient of maximum and minimum, and all that of clamp") {
  const Numbers values{0, 1, 2, 3, 4, 5};
  CHECK(gradient_of([](auto& x) { return maximum(x, 1); }, values) == Numbers{0, 0.5, 1, 1, 1, 1});
  CHECK(gradient_of([](auto& x) { return minimum(x, 1); }, values) == Numbers{1, 0.5, 0, 0, 0, 0});
  CHECK(gradient_of([](auto& x) { return clamp(x, 1, 3); }, values) == Numbers{0, 1, 1, 1, 0, 0});
}

}  // namespace lockstep::testing::ties
