// The kernels that work row by row or element by element. Each forward is checked against its
// definition in scalar doubles, and each backward against finite differences of that definition.

#include <array>
#include <complex>
#include <numbers>

#include "kernels/arrays.hpp"
#include "lockstep/kernels/activations.hpp"
#include "lockstep/kernels/norm.hpp"
#include "lockstep/kernels/rotary.hpp"
#include "lockstep/kernels/softmax.hpp"
#include "support/catch.hpp"

namespace kernel_tests {
namespace {

using namespace lockstep::detail;

Doubles plain_norm(const Doubles& x, const Doubles& weight, const Doubles& bias, bool centred) {
  const std::size_t width = weight.size();
  Doubles y(x.size());
  for (std::size_t start = 0; start < x.size(); start += width) {
    double mean = 0;
    double variance = 0;
    for (std::size_t column = 0; centred && column < width; ++column) {
      mean += x[start + column] / static_cast<double>(width);
    }
    for (std::size_t column = 0; column < width; ++column) {
      variance += std::pow(x[start + column] - mean, 2) / static_cast<double>(width);
    }
    for (std::size_t column = 0; column < width; ++column) {
      y[start + column] =
          (x[start + column] - mean) / std::sqrt(variance + 0.1) * weight[column] + bias[column];
    }
  }
  return y;
}

TEMPLATE_TEST_CASE("LayerNorm and RMSNorm follow their definitions", "", float, double) {
  using T = TestType;
  const std::size_t width = GENERATE(1, 5, 16, 35);
  const bool centred = GENERATE(true, false);
  const bool accumulate = GENERATE(true, false);
  CAPTURE(width, centred, accumulate);
  const std::vector<T> x = noise<T>(3 * width, 1);
  const std::vector<T> weight = noise<T>(width, 2);
  const std::vector<T> bias = noise<T>(width, 3, centred ? 1 : 0);
  const std::vector<T> dy = noise<T>(x.size(), 4);
  const Normalization<T> norm{3,   width,  x.data(), weight.data(), centred ? bias.data() : nullptr,
                              0.1, centred};
  std::array<Doubles, 3> plain{widened(x), widened(weight), widened(bias)};
  const auto definition = [&] { return plain_norm(plain[0], plain[1], plain[2], centred); };

  std::vector<T> y(x.size());
  norm_forward(norm, y.data());
  CHECK(distance(y, definition()) <= tolerance<T>);

  for (std::size_t wanted = 0; wanted < 3; ++wanted) {
    std::vector<T> gradient(plain[wanted].size(), 2);
    std::array<GradientOut<T>, 3> out{};
    out[wanted] = {gradient.data(), accumulate};
    norm_backward(norm, dy.data(), out[0], out[1], out[2]);
    const Doubles expected = slopes(plain[wanted], [&] { return dot(definition(), widened(dy)); });
    CHECK(distance(gradient, plus(expected, accumulate ? 2 : 0)) <= slope_tolerance<T>);
  }
}

TEST_CASE("LayerNorm keeps its digits when the mean dwarfs the spread") {
  const std::vector<float> x{9999, 10001, 9999, 10001};
  const std::vector<float> weight(4, 1);
  std::vector<float> y(4);
  norm_forward<float>({.rows = 1, .width = 4, .input = x.data(), .weight = weight.data()},
                      y.data());
  CHECK(y == std::vector<float>{-1, 1, -1, 1});
}

template <class T>
void check_activation(Activation activation, double (*definition)(double)) {
  std::vector<T> x = noise<T>(203, 1, 8);
  x.insert(x.end(), {0, 100, -100, 1000, -1000});
  const std::vector<T> dy = noise<T>(x.size(), 2);
  Doubles values;
  Doubles gradient;
  for (std::size_t index = 0; index < x.size(); ++index) {
    Doubles point{x[index]};
    values.push_back(definition(point[0]));
    gradient.push_back(dy[index] * slopes(point, [&] { return definition(point[0]); })[0]);
  }
  std::vector<T> result(x.size());
  activation_forward<T>(x.size(), {activation, x.data(), nullptr, result.data()});
  CHECK(distance(result, values) <= tolerance<T>);
  activation_backward<T>(x.size(), {activation, x.data()}, {dy.data(), result.data()});
  CHECK(distance(result, gradient) <= slope_tolerance<T>);
}

TEMPLATE_TEST_CASE("both GELUs and SiLU follow their definitions", "", float, double) {
  check_activation<TestType>(Activation::gelu_erf,
                             [](double x) { return x * (1 + std::erf(x / std::sqrt(2))) / 2; });
  check_activation<TestType>(Activation::gelu_tanh, [](double x) {
    return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
  });
  check_activation<TestType>(Activation::silu, [](double x) { return x / (1 + std::exp(-x)); });
}

TEMPLATE_TEST_CASE("SwiGLU follows its definition", "", float, double) {
  using T = TestType;
  const std::vector<T> gate = noise<T>(37, 1, 4);
  const std::vector<T> up = noise<T>(37, 2);
  const std::vector<T> dy = noise<T>(37, 3);
  Doubles plain_gate = widened(gate);
  Doubles plain_up = widened(up);
  const auto definition = [&] {
    Doubles y(37);
    std::transform(plain_gate.begin(), plain_gate.end(), plain_up.begin(), y.begin(),
                   [](double g, double u) { return g / (1 + std::exp(-g)) * u; });
    return y;
  };
  const auto loss = [&] { return dot(definition(), widened(dy)); };
  std::vector<T> y(37);
  std::vector<T> gate_grad(37);
  std::vector<T> up_grad(37);
  std::vector<T> again(37);
  activation_forward<T>(37, {Activation::silu, gate.data(), up.data(), y.data()});
  activation_backward<T>(37, {Activation::silu, gate.data(), up.data(), again.data()},
                         {dy.data(), gate_grad.data(), up_grad.data()});
  CHECK(again == y);
  CHECK(distance(y, definition()) <= tolerance<T>);
  CHECK(distance(gate_grad, slopes(plain_gate, loss)) <= slope_tolerance<T>);
  CHECK(distance(up_grad, slopes(plain_up, loss)) <= slope_tolerance<T>);
}

TEMPLATE_TEST_CASE("softmax and its logarithm follow their definitions", "", float, double) {
  using T = TestType;
  const std::size_t width = GENERATE(1, 5, 16, 35);
  const bool logarithm = GENERATE(false, true);
  CAPTURE(width, logarithm);
  const std::vector<T> x = noise<T>(3 * width, 1, 5);
  const std::vector<T> dy = noise<T>(x.size(), 2);
  Doubles plain = widened(x);
  const auto definition = [&] {
    Doubles y = plain_softmax(plain, width);
    for (double& value : y) {
      value = logarithm ? std::log(value) : value;
    }
    return y;
  };
  std::vector<T> y = x;
  std::vector<T> dx = dy;
  (logarithm ? log_softmax_forward<T> : softmax_forward<T, false>)(3, width, y.data(), y.data());
  (logarithm ? log_softmax_backward<T> : softmax_backward<T, false>)(3, width, y.data(), dx.data(),
                                                                     dx.data());
  CHECK(distance(y, definition()) <= tolerance<T>);
  CHECK(distance(dx, slopes(plain, [&] { return dot(definition(), widened(dy)); })) <=
        slope_tolerance<T>);
}

TEST_CASE("softmax survives huge and masked scores, and passes on a NaN") {
  std::vector<float> x{1e30F, 1e30F, -infinity<float>, -500, -500, -900, 1, not_a_number<float>, 2};
  softmax_forward(3, 3, x.data(), x.data());
  CHECK(std::vector(x.begin(), x.begin() + 6) == std::vector<float>{0.5, 0.5, 0, 0.5, 0.5, 0});
  CHECK(std::isnan(x[6]));
}

TEST_CASE("cross-entropy matches a hand calculation and skips the ignored index") {
  const double three = std::log(3.0);
  Doubles logits{0, three, 7, 7, three, 0};  // Probabilities 1/4 and 3/4.
  const std::vector<int> targets{1, -100, 1};
  const auto loss = [&](double* gradient) {
    return cross_entropy_rows<double>(2, {logits.data(), 2}, targets, -100, {gradient, 2});
  };
  CHECK(loss(nullptr) == Approx(std::log(4.0 / 3) + std::log(4.0)));
  CHECK(loss(logits.data()) == Approx(std::log(4.0 / 3) + std::log(4.0)));
  CHECK(distance(logits, Doubles{0.25, -0.25, 0, 0, 0.75, -0.75}) <= tolerance<double>);
}

TEST_CASE("cross-entropy names a target that is out of range") {
  const Doubles logits{0, 0};
  const std::vector<int> targets{GENERATE(2, -1)};
  CHECK_THROWS_WITH((cross_entropy_rows<double>(2, {logits.data(), 2}, targets, -100, {})),
                    contains("target " + std::to_string(targets[0]) + " is out of range for 2"));
}

TEMPLATE_TEST_CASE("rotary positions turn each pair, and backward turns it back", "", float,
                   double) {
  using T = TestType;
  const std::size_t half = GENERATE(1, 8, 19);
  const std::size_t stride = 4 * half + 3;  // Two heads and a gap.
  const std::vector<T> x = noise<T>(6 * stride, 1);
  Doubles expected = widened(x);
  for (std::size_t row = 0; row < 6; ++row) {
    for (std::size_t pair = 0; pair < 2 * half; ++pair) {
      const double exponent = static_cast<double>(pair % half) / static_cast<double>(half);
      const double angle = static_cast<double>(row % 3) / std::pow(100, exponent);
      const std::size_t first = row * stride + pair / half * 2 * half + pair % half;
      const auto point = std::complex<double>(x[first], x[first + half]) * std::polar(1.0, angle);
      expected[first] = point.real();
      expected[first + half] = point.imag();
    }
  }
  const Doubles frequencies = rotary_frequencies(2 * half, 100);
  Rotation rotation{.batch = 2, .positions = 3, .heads = 2, .frequencies = frequencies};
  std::vector<T> y = x;
  rotate_pairs<T>(rotation, {y.data(), stride}, {y.data(), stride});
  CHECK(distance(y, expected) <= tolerance<T>);
  rotation.backward = true;
  rotate_pairs<T>(rotation, {y.data(), stride}, {y.data(), stride});
  CHECK(distance(y, x) <= tolerance<T>);

  const std::vector<int> positions{0, 1, 2, 0, 1, 2};
  rotate_pairs<T>({1, 6, 2, frequencies, false, positions.data(), 2}, {x.data(), stride},
                  {y.data(), stride});
  for (std::size_t index = 0; index < y.size(); ++index) {
    y[index] /= index % stride < 4 * half ? 2 : 1;
  }
  CHECK(distance(y, expected) <= tolerance<T>);
}

TEST_CASE("a norm's gradients are right when many tasks share the rows, at any number of threads") {
  constexpr std::size_t rows = 700;
  constexpr std::size_t width = 70;
  const Doubles x = noise<double>(rows * width, 1);
  const Doubles dy = noise<double>(rows * width, 2);
  const Doubles ones(width, 1);
  const auto gradients = [&] {
    Doubles all((rows + 2) * width);
    norm_backward<double>({rows, width, x.data(), ones.data(), nullptr, 0.1}, dy.data(),
                          {&all[2 * width]}, {all.data()}, {&all[width]});
    return all;
  };
  const Doubles normalised = plain_norm(x, ones, Doubles(width), true);
  Doubles expected(2 * width);
  for (std::size_t index = 0; index < x.size(); ++index) {
    expected[index % width] += dy[index] * normalised[index];
    expected[width + index % width] += dy[index];
  }
  Doubles found = gradients();
  found.resize(2 * width);
  CHECK(distance(found, expected) <= 1e-12);
  CHECK(same_at_any_threads(gradients));
}

}  // namespace
}  // namespace kernel_tests
