#include <cmath>
#include <vector>

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

TEST_CASE("linear multiplies by the weight's transpose, and adds the bias") {
  const Tensor x = doubles({1, 2, 2}, {1, 2, 3, 4});
  const Tensor weight = doubles({3, 2}, {1, 0, 0, 1, 1, 1});
  CHECK(gap(linear(x, weight, doubles({3}, {10, 20, 30})),
            doubles({1, 2, 3}, {11, 22, 33, 13, 24, 37})) == 0);
  CHECK_THROWS_WITH(linear(x, transpose(weight)),
                    contains("linear") && contains("[1, 2, 2]") && contains("[2, 3]"));
  CHECK_THROWS_WITH(linear(x, weight, noise({2}, 0)), contains("linear: the bias has shape [2]"));
}

TEST_CASE("linear matches finite differences") {
  CHECK(op_slope_error({{2, 4, 5}, {7, 5}, {7}}, [](auto& x) { return linear(x[0], x[1], x[2]); }) <
        slope_tolerance);
  CHECK(op_slope_error({{5}, {3, 5}}, [](auto& x) { return linear(x[0], x[1]); }) <
        slope_tolerance);
  CHECK(op_slope_error({{4, 4}}, [](auto& x) { return linear(x[0], x[0]); }) < slope_tolerance);
}

TEST_CASE("an empty batch gives gradients of 0") {
  const Parameter weight(noise({2, 3}, 0));
  const Parameter bias(noise({2}, 0));
  sum(layer_norm(tanh(linear(noise({0, 3}, 0), weight, bias)), bias)).backward();
  CHECK(take_gradients({weight, bias}) == Numbers(8, 0));
}

TEST_CASE("matmul takes vectors, matrices and stacks that broadcast") {
  const Tensor matrix = doubles({2, 2}, {1, 2, 3, 4});
  const Tensor vector = doubles({2}, {1, 10});
  const Tensor stack = doubles({2, 2, 2}, {0, 1, 1, 0, 2, 0, 0, 2});
  CHECK(gap(matmul(vector, vector), doubles({}, {101})) == 0);
  CHECK(gap(matmul(matrix, vector), doubles({2}, {21, 43})) == 0);
  CHECK(gap(matmul(vector, matrix), doubles({2}, {31, 42})) == 0);
  CHECK(gap(matmul(vector, stack), doubles({2, 2}, {10, 1, 2, 20})) == 0);
  CHECK(gap(matmul(matrix, stack), doubles({2, 2, 2}, {2, 1, 4, 3, 2, 4, 6, 8})) == 0);
  CHECK(gap(matmul(stack, matrix), doubles({2, 2, 2}, {3, 4, 1, 2, 2, 4, 6, 8})) == 0);
  const Tensor left = noise({2, 1, 3, 4}, 1);
  const Tensor right = noise({5, 4, 2}, 2);
  CHECK(gap(matmul(left, right),
            sum(reshape(left, {2, 1, 3, 4, 1}) * reshape(right, {5, 1, 4, 2}), -2)) < 1e-14);
  CHECK_THROWS_WITH(matmul(left, matrix),
                    contains("matmul") && contains("[2, 1, 3, 4] and [2, 2]"));
  CHECK_THROWS_WITH(matmul(stack, noise({3, 2, 2}, 0)), contains("[2, 2, 2] and [3, 2, 2]"));
}

TEST_CASE("matmul matches finite differences") {
  const std::vector<std::vector<Shape>> pairs{
      {{3}, {3}}, {{2, 3}, {3}}, {{3}, {2, 3, 4}}, {{2, 2, 3}, {3, 4}}, {{2, 1, 2, 3}, {3, 3, 4}}};
  for (const std::vector<Shape>& shapes : pairs) {
    CAPTURE(shapes);
    CHECK(op_slope_error(shapes, [](auto& x) { return matmul(x[0], x[1]); }) < slope_tolerance);
  }
  CHECK(op_slope_error({{2, 3, 3}}, [](auto& x) { return matmul(x[0], x[0]); }) < slope_tolerance);
}

TEST_CASE("with equal scores, attention averages the values so far") {
  const Tensor zeros = doubles({1, 3, 1}, {0, 0, 0});
  CHECK(gap(causal_attention(zeros, zeros, doubles({1, 3, 1}, {2, 4, 9}), {}),
            doubles({1, 3, 1}, {2, 3, 5})) < 1e-14);
}

TEST_CASE("attention equals its definition, packed or not, and with fewer queries than keys") {
  const Tensor q = noise({2, 70, 12}, 1);
  const Tensor k = noise({2, 70, 6}, 2);
  const Tensor v = noise({2, 70, 6}, 3);
  const Tensor expected = plain_attention(q, k, v, 4, 2, 1 / std::sqrt(3.0));
  const AttentionOptions options{.heads = 4, .key_value_heads = 2};
  CHECK(gap(causal_attention(q, k, v, options), expected) < 1e-13);
  CHECK(gap(causal_attention(concat({q, k, v}, 2), options), expected) < 1e-13);
  CHECK(gap(causal_attention(slice(q, 1, 65, 70), k, v, options), slice(expected, 1, 65, 70)) <
        1e-13);
}

TEST_CASE("attention matches finite differences, with dropout too") {
  const AttentionOptions options{.heads = 2, .key_value_heads = 1, .dropout = GENERATE(0.0, 0.3)};
  CHECK(op_slope_error({{2, 3, 4}, {2, 5, 2}, {2, 5, 2}}, [&](auto& x) {
          return causal_attention(x[0], x[1], x[2], options);
        }) < slope_tolerance);
  CHECK(op_slope_error({{2, 4, 8}}, [&](auto& x) { return causal_attention(x[0], options); }) <
        slope_tolerance);
  CHECK(op_slope_error({{1, 4, 3}}, [](auto& x) {
          return causal_attention(x[0], x[0], x[0], {.scale = 2});
        }) < slope_tolerance);
}

TEST_CASE("attention names shapes and head counts that do not fit") {
  const Tensor x = noise({1, 2, 6}, 0);
  CHECK_THROWS_WITH(causal_attention(x, x, x, {.heads = 4}),
                    contains("[1, 2, 6] is not [batch, time, 4 *"));
  CHECK_THROWS_WITH(causal_attention(x, {.heads = 0}), contains("0 heads"));
  CHECK_THROWS_WITH(causal_attention(x, x, x, {.heads = 3, .key_value_heads = 2}),
                    contains("3 heads cannot share 2"));
  CHECK_THROWS_WITH(causal_attention(x, x, noise({1, 3, 6}, 0), {}),
                    contains("[1, 2, 6] and [1, 3, 6]"));
}

}  // namespace
}  // namespace lockstep::testing
