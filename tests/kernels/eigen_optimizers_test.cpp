// The kernels of the update rules, against the rules written in Eigen.

#include <algorithm>
#include <cmath>

#include "kernels/eigen_reference.hpp"
#include "lockstep/optim/adafactor.hpp"
#include "lockstep/optim/adamw8.hpp"
#include "lockstep/optim/sgd.hpp"

namespace lockstep::testing::eigen_kernels {

using EigenRule = std::function<void(int step, Array& weights, const Array& gradient)>;

/// Checks the weights after each of four steps on seeded gradients.
template <class Opt>
void check_steps(DType dtype, const Shape& shape, const typename Opt::Options& options,
                 const EigenRule& rule) {
  CAPTURE(dtype, shape);
  const auto rows = static_cast<Index>(shape.size() == 1 ? 1 : shape.front());
  Array expected = drawn(rows, static_cast<Index>(shape.back()), 0);
  const Parameter weights(reshape(tensor_of(expected, dtype), shape));
  Opt optimizer({weights}, options);
  for (int step = 1; step <= 4; ++step) {
    CAPTURE(step);
    const Array gradient = drawn(rows, expected.cols(), step);
    optimizer.zero_grad();
    sum(weights * tensor_of(gradient, dtype)).backward();
    optimizer.step();
    rule(step, expected, gradient);
    CHECK(roundings(weights, expected) < few_roundings);
  }
}

TEST_CASE("SGD agrees with Eigen", "[eigen]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  for (const SGD::Options options :
       {SGD::Options{.lr = 0.1, .weight_decay = 0.2},
        SGD::Options{.lr = 0.1, .momentum = 0.9, .dampening = 0.3},
        SGD::Options{.lr = 0.1, .momentum = 0.8, .weight_decay = 0.2, .nesterov = true}}) {
    Array velocity;
    check_steps<SGD>(dtype, {7, 19}, options, [&](int step, Array& w, const Array& gradient) {
      const Array g = gradient + options.weight_decay * w;
      velocity = step == 1 ? g : Array(options.momentum * velocity + (1 - options.dampening) * g);
      w -= options.lr * (options.nesterov ? Array(g + options.momentum * velocity) : velocity);
    });
  }
}

/// Rounds a row of moments as AdamW8 stores them: in blocks of 256, relative to the block's
/// largest, with codes that are linear in the `root`th root and are dithered by the golden ratio.
void round_to_codes(Array& moments, int step, double root, double codes, double least) {
  const Array dither = Array::NullaryExpr(1, 256, [&](Index /*row*/, Index at) {
    return (static_cast<std::uint32_t>(step + 97 * at) * 0x9e3779b9U >> 24U) / 256.0;
  });
  for (Index first = 0; first < moments.cols(); first += 256) {
    const Index count = std::min<Index>(256, moments.cols() - first);
    const Array block = moments.middleCols(first, count);
    const double scale = block.abs().maxCoeff();
    const Array exact = block.sign() * (block.abs() / scale).pow(1 / root) * codes;
    const Array code = (exact + dither.leftCols(count)).floor().max(least).min(codes);
    moments.middleCols(first, count) = code.sign() * (code.abs() / codes).pow(root) * scale;
  }
}

TEST_CASE("AdamW agrees with Eigen, with whole moments and with those of 8 bits", "[eigen]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const bool coded = GENERATE(false, true);
  CAPTURE(coded);
  const AdamW::Options options{
      .lr = 0.1, .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-3, .weight_decay = 0.2};
  Array m = Array::Zero(1, 301);
  Array v = m;
  const auto rule = [&](int step, Array& w, const Array& g) {
    m = 0.8 * m + 0.2 * g;
    v = 0.9 * v + 0.1 * g.square();
    const Array root = (v / (1 - std::pow(0.9, step))).sqrt() + 1e-3;
    w = w * (1 - 0.1 * 0.2) - 0.1 * m / (1 - std::pow(0.8, step)) / root;
    if (coded) {
      round_to_codes(m, step, 2, 127, -127);
      round_to_codes(v, step, 4, 255, 1);
    }
  };
  (coded ? check_steps<AdamW8> : check_steps<AdamW>)(dtype, {301}, options, rule);
}

TEST_CASE("Adafactor agrees with Eigen, for a vector and a matrix", "[eigen]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Shape shape = GENERATE(Shape{131}, Shape{7, 19});
  const auto root_mean_square = [](const Array& x) { return std::sqrt(x.square().mean()); };
  Array squares;  // Their running mean. That of a row's mean is the mean of this row.
  const auto rule = [&](int step, Array& w, const Array& g) {
    const double one_minus_beta2 = std::pow(step, -0.8);
    squares = step == 1 ? Array(g.square())
                        : Array((1 - one_minus_beta2) * squares + one_minus_beta2 * g.square());
    const Array factored =
        product(squares.rowwise().mean(), squares.colwise().mean()) / squares.mean();
    const Array direction = g / (shape.size() == 1 ? squares : factored).max(0.25).sqrt();
    const double size = 0.1 * root_mean_square(w) / std::max(1.0, root_mean_square(direction));
    w = w * (1 - 0.1 * 0.2) - size * direction;
  };
  check_steps<Adafactor>(dtype, shape, {.lr = 0.1, .eps1 = 0.5, .weight_decay = 0.2}, rule);
}

}  // namespace lockstep::testing::eigen_kernels
