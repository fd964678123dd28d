#include <cmath>
#include <limits>

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

TEST_CASE("sums and means drop or keep their dimension") {
  const Tensor x = doubles({2, 3}, {1, 2, 3, 4, 5, 9});
  CHECK(gap(sum(x), doubles({}, {24})) == 0);
  CHECK(gap(mean(x), doubles({}, {4})) == 0);
  CHECK(gap(sum(x, 0), doubles({3}, {5, 7, 12})) == 0);
  CHECK(gap(mean(x, -1, true), doubles({2, 1}, {2, 6})) == 0);
  CHECK(gap(sum(Tensor::zeros({0, 2}), 0), doubles({2}, {0, 0})) == 0);
  CHECK_THROWS_WITH(mean(x, 2), contains("mean: a tensor of shape [2, 3] has no dimension 2"));
}

TEST_CASE("a long float32 sum keeps its digits") {
  CHECK(sum(Tensor::full({3'000'000}, 0.1)).item() == Approx(300'000).epsilon(2e-6));
}

TEST_CASE("a sum has the same bits at every address") {
  const Tensor values = randn({1001}, Random(1));
  for (std::size_t offset = 1; offset < 17; ++offset) {
    const Tensor moved =
        detail::Access::view(concat({Tensor::zeros({offset}), values}), offset, {1001});
    CHECK(sum(moved).item() == sum(values).item());
  }
}

TEST_CASE("max and argmax take the first of equal elements, or a NaN") {
  const Parameter x(doubles({2, 3}, {1, 7, 7, 8, -5, 2}));
  CHECK(gap(max(x, 0, true), doubles({1, 3}, {8, 7, 7})) == 0);
  CHECK(max(x).item() == 8);
  CHECK(argmax(x).values<std::int64_t>()[0] == 1);
  CHECK(argmax(x, 0).to_vector() == Numbers{1, 0, 0});
  sum(max(x, 1)).backward();
  CHECK(x.grad().to_vector() == Numbers{0, 1, 0, 1, 0, 0});
  CHECK(std::isnan(max(doubles({3}, {1, std::numeric_limits<double>::quiet_NaN(), 2})).item()));
  CHECK_THROWS_WITH(argmax(Tensor::zeros({2, 0})), contains("argmax") && contains("is empty"));
}

TEST_CASE("reductions match finite differences") {
  const std::vector<Shape> shapes{{2, 3, 9}};
  CHECK(op_slope_error(shapes, [](auto& x) { return sum(x[0]); }) < slope_tolerance);
  CHECK(op_slope_error(shapes, [](auto& x) { return mean(x[0]); }) < slope_tolerance);
  CHECK(op_slope_error(shapes, [](auto& x) { return max(x[0]); }) < slope_tolerance);
  for (int dim = 0; dim < 3; ++dim) {
    CHECK(op_slope_error(shapes, [&](auto& x) { return sum(x[0], dim); }) < slope_tolerance);
    CHECK(op_slope_error(shapes, [&](auto& x) { return mean(x[0], dim, true); }) < slope_tolerance);
    CHECK(op_slope_error(shapes, [&](auto& x) { return max(x[0], dim); }) < slope_tolerance);
  }
}

TEST_CASE("softmax normalises along any dimension, however large the values") {
  const Tensor x = doubles({2, 2}, {1000, 1000, 1000 + std::log(3.0), 1000});
  CHECK(gap(softmax(x), doubles({2, 2}, {0.5, 0.5, 0.75, 0.25})) < 1e-12);
  CHECK(gap(softmax(x, 0), doubles({2, 2}, {0.25, 0.5, 0.75, 0.5})) < 1e-12);
  CHECK(gap(exp(log_softmax(x, 0)), doubles({2, 2}, {0.25, 0.5, 0.75, 0.5})) < 1e-12);
  for (int dim = 0; dim < 3; ++dim) {
    CHECK(op_slope_error({{2, 3, 5}}, [&](auto& in) { return softmax(in[0], dim); }) <
          slope_tolerance);
    CHECK(op_slope_error({{2, 3, 5}}, [&](auto& in) { return log_softmax(in[0], dim); }) <
          slope_tolerance);
  }
}

TEST_CASE("the norms rescale each row") {
  const Tensor x = doubles({2, 2}, {1, 7, 5, -5});
  const Tensor weight = doubles({2}, {2, 10});
  CHECK(gap(layer_norm(x, weight, doubles({2}, {1, 0}), 0), doubles({2, 2}, {-1, 10, 3, -10})) <
        1e-14);
  CHECK(gap(rms_norm(x, weight, 75), doubles({2, 2}, {0.2, 7, 1, -5})) < 1e-14);
  CHECK_THROWS_WITH(layer_norm(x, noise({3}, 0)), contains("layer_norm: the weight has shape [3]"));
  CHECK_THROWS_WITH(rms_norm(x, weight, -1), contains("epsilon") && contains("-1"));
}

TEST_CASE("the norms match finite differences") {
  CHECK(op_slope_error({{2, 3, 9}, {9}, {9}},
                       [](auto& x) { return layer_norm(x[0], x[1], x[2]); }) < slope_tolerance);
  CHECK(op_slope_error({{3, 9}, {9}}, [](auto& x) { return rms_norm(x[0], x[1]); }) <
        slope_tolerance);
  CHECK(op_slope_error({{9}}, [](auto& x) { return layer_norm(x[0], x[0], x[0]); }) <
        slope_tolerance);
}

TEST_CASE("mse_loss is the mean squared difference, and does not broadcast") {
  CHECK(mse_loss(doubles({2}, {1, 5}), doubles({2}, {2, 2})).item() == 5);
  CHECK(op_slope_error({{2, 3}, {2, 3}}, [](auto& x) { return mse_loss(x[0], x[1]); }) <
        slope_tolerance);
  CHECK_THROWS_WITH(mse_loss(noise({2, 1}, 0), noise({2}, 0)),
                    contains("mse_loss") && contains("[2, 1]"));
}

TEST_CASE("cross_entropy averages over the targets that count") {
  const Tensor logits = log(doubles({3, 2}, {1, 3, 5, 2, 4, 4}));
  const double expected = (std::log(4.0) + std::log(2.0)) / 2;
  CHECK(cross_entropy(logits, integers({3}, {0, -100, 1})).item() ==
        Approx(expected).epsilon(1e-14));
  CHECK(cross_entropy(logits, integers({3}, {0, 7, 1}).copy(DType::int64), 7).item() ==
        Approx(expected).epsilon(1e-14));
  const Tensor targets = integers({2, 2}, {8, ignored_index, 0, 3});
  CHECK(op_slope_error({{2, 2, 9}}, [&](auto& x) { return cross_entropy(x[0], targets); }) <
        slope_tolerance);
}

TEST_CASE("cross_entropy with no target that counts is 0, and so is its gradient") {
  const Parameter logits(noise({1, 3}, 0));
  const Tensor loss = cross_entropy(logits, integers({1}, {ignored_index}));
  loss.backward();
  CHECK(loss.item() == 0);
  CHECK(logits.grad().to_vector() == Numbers{0, 0, 0});
}

TEST_CASE("accuracy is the share of the counted targets that have the largest logit") {
  const Tensor logits = doubles({5, 2}, {1, 0, 1, 0, 0, 1, 0, 1, 0, 1});
  CHECK(accuracy(logits, integers({5}, {0, 1, 1, 1, ignored_index})).item() == 0.75);
  CHECK(accuracy(logits, integers({5}, {0, 1, 1, 1, 0}), 1).item() == 0.5);
  CHECK_THROWS_WITH(accuracy(logits, integers({1}, {0})), contains("accuracy: targets of shape"));
}

TEST_CASE("a tensor prints its type, its shape and its first elements") {
  CHECK(detail::concat(doubles({1, 2}, {1, 2.5})) == "float64 [1, 2] {1, 2.5}");
  CHECK(detail::concat(Tensor::zeros({0})) == "float32 [0] {}");
  CHECK(detail::concat(Tensor()) == "undefined");
  CHECK(detail::concat(Tensor::zeros({17})).ends_with("0, 0, ...}"));
}

TEST_CASE("cross_entropy names a target that cannot be a class") {
  const Tensor logits = noise({2, 3}, 0);
  CHECK_THROWS_WITH(cross_entropy(logits, integers({2}, {0, 3})),
                    contains("cross_entropy: target 3 at position 1 is outside [0, 3)"));
  CHECK_THROWS_WITH(cross_entropy(logits, integers({2}, {-1, 0})), contains("target -1"));
  CHECK_THROWS_WITH(cross_entropy(logits, integers({1}, {0})),
                    contains("targets of shape [1]") && contains("last dimension is the classes"));
  CHECK_THROWS_WITH(cross_entropy(logits, doubles({2}, {0, 1})), contains("must be an integer"));
}

}  // namespace
}  // namespace lockstep::testing
