#include <cmath>

#include "lockstep/nn/gradient_check.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing::custom_ops {

/// `x * y`, with the gradient of `y` left to `second`.
Tensor product(const Tensor& x, const Tensor& y,
               const std::function<void(const Tensor& right, Gradients&)>& second) {
  return record(x * y, {x, y}, [=](const Tensor& gradient, Gradients& inputs) {
    inputs.add(0, gradient * y);
    second(gradient * x, inputs);
  });
}

void correct(const Tensor& right, Gradients& inputs) {
  inputs.add(1, right);
}
void forgetful(const Tensor& /*right*/, Gradients& /*inputs*/) {}
void deliberate(const Tensor& /*right*/, Gradients& inputs) {
  inputs.none(1);
}

TEST_CASE("a backward function that forgets an input is an error, unless it has none") {
  const Parameter x(doubles({2}, {1, 2}));
  const Parameter y(doubles({2}, {3, 4}));
  // The sum gives `y` a gradient too, which must not hide the fault.
  CHECK_THROWS_WITH(sum(product(x, y, forgetful) + y).backward(),
                    contains("custom_op_test.cpp:") && contains("input 1") && contains("none(1)"));
  sum(product(x, y, deliberate)).backward();
  CHECK_FALSE(y.grad().defined());
  CHECK(take_gradients({x}) == Numbers{3, 4});
  y.freeze();
  sum(product(x, y, forgetful)).backward();
  CHECK(take_gradients({x}) == Numbers{3, 4});
}

TEST_CASE("the gradient check passes a right op, and names the element that a wrong one misses") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Parameter x(doubles({3}, {1, 2, 3}).copy(dtype));
  const Parameter y(doubles({3}, {4, 5, 6}).copy(dtype));
  const auto check = [&](const Numbers& factors) {
    check_gradients({x, y}, [&] {
      return product(x, y, [&](const Tensor& right, Gradients& inputs) {
        inputs.add(1, right * doubles({3}, factors).copy(dtype));
      });
    });
  };
  CHECK_NOTHROW(check({1, 1, 1}));
  CHECK_THROWS_WITH(check({1, 1, 2}), contains("element 2 of parameter 1"));
  CHECK_THROWS_WITH(check({std::nan(""), 1, 1}), contains("element 0 of parameter 1"));
  CHECK_THROWS_WITH(check_gradients({x, y}, [&] { return product(x, y, deliberate); }),
                    contains("of parameter 1 of the list a gradient of 0,"));
}

TEST_CASE("the gradient check allows dropout and views, and leaves the parameters as they were") {
  const Parameter x(doubles({4}, {1, 2, 3, 4}));
  sum(x * x).backward();
  CHECK(gradient_error({x}, [&] { return dropout(product(x, x, correct), 0.5); }).error < 1e-7);
  CHECK(gradient_error({x}, [&] { return reshape(x, {2, 2}); }).error < 1e-7);
  CHECK(x.to_vector() == Numbers{1, 2, 3, 4});
  CHECK(x.grad().to_vector() == Numbers{2, 4, 6, 8});
  x.freeze();
  CHECK_THROWS_WITH(check_gradients({x}, [&] { return x * x; }), contains("frozen"));
}

}  // namespace lockstep::testing::custom_ops
