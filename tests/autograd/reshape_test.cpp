#include <cstdint>
#include <vector>

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

TEST_CASE("reshape and flatten share their input's elements") {
  const Tensor x = noise({2, 3, 4}, 0);
  CHECK(reshape(x, {4, 6}).values<double>().data() == x.values<double>().data());
  CHECK(flatten(x).shape() == Shape{24});
  CHECK(flatten(x, 1).shape() == Shape{2, 12});
  CHECK_THROWS_WITH(reshape(x, {5, 5}),
                    contains("reshape") && contains("24") && contains("[5, 5]"));
}

TEST_CASE("permute and transpose reorder dimensions, of integers too") {
  const Tensor x = integers({2, 2, 3}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11});
  CHECK(gap(permute(x, {2, 0, 1}), integers({3, 2, 2}, {0, 3, 6, 9, 1, 4, 7, 10, 2, 5, 8, 11})) ==
        0);
  CHECK(gap(transpose(x), integers({2, 3, 2}, {0, 3, 1, 4, 2, 5, 6, 9, 7, 10, 8, 11})) == 0);
  CHECK(gap(transpose(x, 0, 1), integers({2, 2, 3}, {0, 1, 2, 6, 7, 8, 3, 4, 5, 9, 10, 11})) == 0);
  CHECK_THROWS_WITH(permute(x, {0, 1}), contains("permute") && contains("lists 2"));
  CHECK_THROWS_WITH(permute(x, {0, 2, -1}), contains("dimension 2 twice"));
}

TEST_CASE("slice and concat undo each other") {
  const Tensor x = integers({2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(gap(slice(x, 1, 1, 3), integers({2, 2}, {2, 3, 5, 6})) == 0);
  CHECK(gap(slice(x, 0, 1, 2), integers({1, 3}, {4, 5, 6})) == 0);
  CHECK(gap(concat({slice(x, 1, 0, 1), slice(x, 1, 1, 1), slice(x, 1, 1, 3)}, -1), x) == 0);
  CHECK_THROWS_WITH(slice(x, 1, 2, 4), contains("slice: [2, 4)") && contains("[2, 3]"));
  CHECK_THROWS_WITH(concat({x, transpose(x)}), contains("concat") && contains("[3, 2]"));
  CHECK_THROWS_WITH(concat({x, noise({2, 3}, 0)}), contains("int32") && contains("float64"));
  CHECK_THROWS_WITH(concat({}), contains("at least one"));
}

TEST_CASE("ops that move elements match finite differences") {
  const std::vector<Shape> one{{2, 3, 4}};
  CHECK(op_slope_error(one, [](auto& x) { return reshape(x[0], {6, 4}); }) < slope_tolerance);
  CHECK(op_slope_error(one, [](auto& x) { return flatten(x[0], 1); }) < slope_tolerance);
  CHECK(op_slope_error(one, [](auto& x) { return permute(x[0], {1, 2, 0}); }) < slope_tolerance);
  CHECK(op_slope_error(one, [](auto& x) { return transpose(x[0], 0, 2); }) < slope_tolerance);
  CHECK(op_slope_error(one, [](auto& x) { return slice(x[0], 1, 1, 3); }) < slope_tolerance);
  CHECK(op_slope_error({{2, 1, 3}, {2, 4, 3}}, [](auto& x) {
          return concat({x[0], x[1], x[0]}, 1);
        }) < slope_tolerance);
}

TEST_CASE("embedding picks rows, and adds the gradients of a repeated token") {
  const Tensor table = doubles({3, 2}, {1, 2, 3, 4, 5, 6});
  const Tensor ids = integers({1, 3}, {2, 0, 2});
  CHECK(gap(embedding(ids, table), doubles({1, 3, 2}, {5, 6, 1, 2, 5, 6})) == 0);
  CHECK(gap(embedding(ids.copy(DType::int64), table), embedding(ids, table)) == 0);
  CHECK(op_slope_error({{4, 9}}, [&](auto& x) { return embedding(ids, x[0]); }) < slope_tolerance);
}

TEST_CASE("embedding names a token outside its table") {
  const Tensor table = noise({3, 2}, 0);
  CHECK_THROWS_WITH(embedding(integers({2}, {0, 3}), table),
                    contains("embedding: token 3 at position 1 is outside [0, 3)"));
  CHECK_THROWS_WITH(embedding(integers({1}, {-1}), table), contains("token -1"));
  CHECK_THROWS_WITH(embedding(Tensor({1}, std::vector{std::int64_t{1} << 32U}), table),
                    contains("token 4294967296"));
}

TEST_CASE("ids may be overwritten between forward and backward") {
  const Parameter table(noise({2, 1}, 0));
  const Tensor ids = integers({1}, {0});
  const Tensor loss = sum(embedding(ids, table));
  ids.mutable_values<std::int32_t>()[0] = 1000;
  loss.backward();
  CHECK(table.grad().to_vector() == Numbers{1, 0});
}

}  // namespace
}  // namespace lockstep::testing
