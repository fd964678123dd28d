#include <cmath>
#include <limits>

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

TEST_CASE("arithmetic broadcasts rows against columns") {
  const Tensor column = doubles({2, 1}, {6, 12});
  const Tensor row = doubles({3}, {1, 2, 3});
  CHECK(gap(column + row, doubles({2, 3}, {7, 8, 9, 13, 14, 15})) == 0);
  CHECK(gap(row - column, doubles({2, 3}, {-5, -4, -3, -11, -10, -9})) == 0);
  CHECK(gap(column * row, doubles({2, 3}, {6, 12, 18, 12, 24, 36})) == 0);
  CHECK(gap(column / row, doubles({2, 3}, {6, 3, 2, 12, 6, 4})) == 0);
}

TEST_CASE("a number works on either side, and keeps the tensor's dtype") {
  const Tensor x = doubles({2}, {2, 4}).copy(DType::float32);
  CHECK((1 + x + 2).to_vector() == Numbers{5, 7});
  CHECK((10 - x - 1).to_vector() == Numbers{7, 5});
  CHECK((3 * -x * 2).to_vector() == Numbers{-12, -24});
  CHECK((8 / x / 4).values<float>()[1] == 0.5F);
}

TEST_CASE("broadcasting picks the elements that index arithmetic does, for random shapes") {
  for (std::uint64_t seed = 0; seed < 200; ++seed) {
    const Random random(seed);
    Shape full(random.below(5, 0));
    Shape left = full;
    Shape right = full;
    for (std::size_t dim = 0; dim < full.size(); ++dim) {
      const std::size_t size = 1 + random.below(dim + 1 == full.size() ? 19 : 3, 1 + dim);
      left[dim] = random.below(3, 10 + dim) == 0 ? 1 : size;
      right[dim] = random.below(3, 20 + dim) == 0 ? 1 : size;
      full[dim] = std::max(left[dim], right[dim]);
    }
    const auto source = [&](const Shape& shape, std::size_t index) {
      std::size_t at = 0;
      for (std::size_t dim = full.size(), stride = 1; dim-- > 0; stride *= shape[dim]) {
        at += index % full[dim] % shape[dim] * stride;
        index /= full[dim];
      }
      return at;
    };
    const Parameter a(noise(left, 1));
    const Tensor b = noise(right, 2);
    Numbers products(detail::element_count(full));
    Numbers slopes(a.numel());
    for (std::size_t index = 0; index < products.size(); ++index) {
      const double factor = b.values<double>()[source(right, index)];
      products[index] = a.values<double>()[source(left, index)] * factor;
      slopes[source(left, index)] += factor;
    }
    sum(a * b).backward();
    CAPTURE(left, right);
    CHECK(gap(a * b, doubles(full, products)) == 0);
    CHECK(gap(a.grad(), doubles(left, slopes)) < 1e-12);
  }
}

TEST_CASE("arithmetic matches finite differences") {
  const std::vector<std::vector<Shape>> pairs{
      {{2, 9}, {2, 9}}, {{2, 3, 5}, {5}}, {{3, 1}, {2, 1, 4}}, {{}, {3}}, {{1, 3}, {3}}};
  for (const std::vector<Shape>& shapes : pairs) {
    CAPTURE(shapes);
    CHECK(op_slope_error(shapes, [](auto& x) { return x[0] + x[1]; }) < slope_tolerance);
    CHECK(op_slope_error(shapes, [](auto& x) { return x[0] - x[1]; }) < slope_tolerance);
    CHECK(op_slope_error(shapes, [](auto& x) { return -x[0] * x[1]; }) < slope_tolerance);
    CHECK(op_slope_error(shapes, [](auto& x) { return x[0] / (x[1] + 5); }) < slope_tolerance);
  }
}

TEST_CASE("addition hands its gradient on without a copy") {
  const Parameter weight(noise({1000}, 1));
  const Tensor loss = sum(reshape(weight + 1 + 2 + 3, {10, 100}));
  CHECK(activation_peak([&] { loss.backward(); }) < 8100);
}

TEST_CASE("arithmetic names the op and the operands that do not fit") {
  const Tensor x = Tensor::zeros({2, 3});
  CHECK_THROWS_WITH(x + Tensor::zeros({2}), contains("add: shapes [2, 3] and [2]"));
  CHECK_THROWS_WITH(x * noise({3}, 0),
                    contains("multiply cannot mix float32") && contains("float64 of shape [3]"));
  CHECK_THROWS_WITH(integers({1}, {1}) / 2, contains("divide") && contains("int32"));
  CHECK_THROWS_WITH(x - Tensor(), contains("subtract was given an undefined tensor"));
}

TEST_CASE("elementwise functions match the standard library and finite differences") {
  struct Function {
    const char* name;
    Tensor (*op)(const Tensor&);
    double (*expected)(double);
  };
  const std::vector<Function> functions{
      {"relu", relu, [](double x) { return x > 0 ? x : 0; }},
      {"tanh", tanh, [](double x) { return std::tanh(x); }},
      {"sigmoid", sigmoid, [](double x) { return 1 / (1 + std::exp(-x)); }},
      {"silu", silu, [](double x) { return x / (1 + std::exp(-x)); }},
      {"exp", exp, [](double x) { return std::exp(x); }},
      {"abs", abs, [](double x) { return std::abs(x); }},
      {"log", [](auto& x) { return log(x + 4); }, [](double x) { return std::log(x + 4); }},
      {"sqrt", [](auto& x) { return sqrt(x + 4); }, [](double x) { return std::sqrt(x + 4); }},
      {"power 0", [](auto& x) { return pow(x, 0); }, [](double) { return 1.0; }},
      {"square", [](auto& x) { return pow(x, 2); }, [](double x) { return x * x; }},
      {"cube", [](auto& x) { return pow(x, 3); }, [](double x) { return x * x * x; }},
      {"power -1/2", [](auto& x) { return pow(x + 4, -0.5); },
       [](double x) { return 1 / std::sqrt(x + 4); }},
      {"gelu", [](auto& x) { return gelu(x); },
       [](double x) { return x * std::erfc(-x / std::sqrt(2.0)) / 2; }},
      {"gelu's tanh form", [](auto& x) { return gelu(x, Gelu::tanh); },
       [](double x) {
         return x * (1 + std::tanh(0.7978845608028654 * (x + 0.044715 * x * x * x))) / 2;
       }}};
  const Tensor x = noise({3, 7}, 3);
  for (const Function& function : functions) {
    CAPTURE(function.name);
    Numbers expected = x.to_vector();
    std::transform(expected.begin(), expected.end(), expected.begin(), function.expected);
    CHECK(gap(function.op(x), doubles({3, 7}, expected)) < 1e-14);
    CHECK(gap(function.op(x.copy(DType::float32)), doubles({3, 7}, expected)) < 1e-5);
    CHECK(op_slope_error({{11}}, [&](auto& in) { return function.op(in[0]); }) < slope_tolerance);
  }
}

TEST_CASE("relu and abs have slope 0 at 0, and do not hide a NaN") {
  const Parameter zero(doubles({1}, {0}));
  sum(relu(zero) + abs(zero)).backward();
  CHECK(zero.grad().item() == 0);
  CHECK(std::isnan(relu(doubles({}, {std::numeric_limits<double>::quiet_NaN()})).item()));
}

}  // namespace
}  // namespace lockstep::testing
