// The kernels of the ops, against Eigen. The widths leave a part of a vector over, on any CPU.

#include <cmath>
#include <numbers>

#include "kernels/eigen_reference.hpp"
#include "lockstep/autograd/ops/activations.hpp"
#include "lockstep/kernels/exact_sum.hpp"
#include "lockstep/kernels/rotary.hpp"

namespace lockstep::testing::eigen_kernels {

Array logistic(const Array& x) {
  return 1 / (1 + (-x).exp());
}

Array softmax_of(const Array& x) {
  return x.exp() / row_sums(x.exp());
}

TEST_CASE("arithmetic, fills and sums agree with Eigen", "[eigen]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Index width = GENERATE(1, 19, 131);
  CAPTURE(dtype, width);
  const Array a = drawn(7, width, 1);
  const Array b = (drawn(7, width, 2) + 3).cast<float>().cast<double>();
  const Tensor x = tensor_of(a, dtype);
  const Tensor y = tensor_of(b, dtype);
  CHECK(roundings(x + y, a + b) <= 1);
  CHECK(roundings(x - y, a - b) <= 1);
  CHECK(roundings(x * y, a * b) <= 1);
  CHECK(roundings(x / y, a / b) <= 1);
  CHECK(roundings(x - 3, a - 3) <= 1);
  CHECK(roundings(3 / y, 3 / b) <= 1);
  CHECK(roundings(sum(y), Array::Constant(1, 1, b.sum())) < few_roundings);
  dispatch(dtype, [&]<class T>(T) {
    const std::size_t columns = x.size(1);
    const Tensor row = Tensor::empty({columns}, dtype);
    detail::fill_values<T>(detail::write<T>(row), columns, 2.5);
    CHECK(roundings(row, Array::Constant(1, width, 2.5)) == 0);
    detail::column_sums<T>(7, columns, {detail::read<T>(x), columns},
                           {detail::write<T>(row), true});
    CHECK(roundings(row, a.colwise().sum() + 2.5) < few_roundings);
    detail::ExactSum squares;
    squares.add_squares<T>(detail::read<T>(x), x.numel(), 3);
    CHECK(roundings(Tensor::full({}, squares.value(), dtype),
                    Array::Constant(1, 1, (3 * a).square().sum())) < few_roundings);
  });
}

TEST_CASE("functions, activations and their slopes agree with Eigen", "[eigen]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Index width = GENERATE(1, 19, 131);
  CAPTURE(dtype, width);
  const Array x = drawn(3, width, 1, 5);
  const Array size = x.abs();
  const Array dy = drawn(3, width, 2);
  const auto check = [&](const char* name, Tensor (*op)(const Tensor&), const Array& input,
                         const Array& value, const Array& slope) {
    CAPTURE(name);
    check_op(dtype, [&](const Inputs& in) { return op(in[0]); }, {input}, value, dy, {dy * slope});
  };
  const Array gate = logistic(x);
  check("relu", relu, x, x.max(0), (x > 0).cast<double>());
  check("abs", abs, x, size, x.sign());
  check("tanh", tanh, x, x.tanh(), 1 - x.tanh().square());
  check("sigmoid", sigmoid, x, gate, gate * (1 - gate));
  check("exp", exp, x, x.exp(), x.exp());
  check("log", log, size, size.log(), size.inverse());
  check("sqrt", sqrt, size, size.sqrt(), 0.5 / size.sqrt());
  check("sin", sin, x, x.sin(), x.cos());
  check("cos", cos, x, x.cos(), -x.sin());
  check(
      "pow", [](const Tensor& in) { return pow(in, 1.5); }, size, size * size.sqrt(),
      1.5 * size.sqrt());

  const Array silu_slope = gate * (1 + x * (1 - gate));
  check("silu", silu, x, x * gate, silu_slope);
  const double root = std::sqrt(2 / std::numbers::pi);
  const Array below = x.unaryExpr([](double at) { return std::erfc(-at / std::sqrt(2)) / 2; });
  check(
      "gelu", [](const Tensor& in) { return gelu(in); }, x, x * below,
      below + x * root / 2 * (-x.square() / 2).exp());
  const Array bent = (root * (x + 0.044715 * x.cube())).tanh();
  check(
      "gelu by tanh", [](const Tensor& in) { return gelu(in, Gelu::tanh); }, x, x * (1 + bent) / 2,
      (1 + bent + x * (1 - bent.square()) * root * (1 + 3 * 0.044715 * x.square())) / 2);

  dispatch(dtype, [&]<class T>(T) {
    const Array up = drawn(3, width, 3);
    const Inputs in{tensor_of(x, dtype), tensor_of(up, dtype), tensor_of(dy, dtype)};
    const Inputs out{detail::empty_like(in[0]), detail::empty_like(in[0]),
                     detail::empty_like(in[0])};
    const detail::Gating<T> swiglu{.input = detail::read<T>(in[0]),
                                   .up = detail::read<T>(in[1]),
                                   .output = detail::write<T>(out[0])};
    detail::activation_forward(in[0].numel(), swiglu);
    CHECK(roundings(out[0], x * gate * up) < few_roundings);
    detail::activation_backward<T>(
        in[0].numel(), swiglu,
        {detail::read<T>(in[2]), detail::write<T>(out[1]), detail::write<T>(out[2])});
    CHECK(roundings(out[1], dy * up * silu_slope) < few_roundings);
    CHECK(roundings(out[2], dy * x * gate) < few_roundings);
  });
}

TEST_CASE("LayerNorm and RMSNorm agree with Eigen", "[eigen]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Index width = GENERATE(5, 19, 131);
  const bool centred = GENERATE(true, false);
  CAPTURE(dtype, width, centred);
  const auto row_means = [&](const Array& of) -> Array {
    return row_sums(of) / static_cast<double>(width);
  };
  const auto centre = [&](const Array& of) { return centred ? Array(of - row_means(of)) : of; };
  const Array x = drawn(11, width, 1);
  const Array weight = drawn(1, width, 2);
  const Array bias = drawn(1, width, 3);
  const Array dy = drawn(11, width, 4);
  const Array spread = (row_means(centre(x).square()) + 0.125).sqrt();
  const Array unit = centre(x) / spread;
  const Array y = unit * weight.replicate(11, 1);
  const Array d_unit = dy * weight.replicate(11, 1);
  const Array dx = (centre(d_unit) - unit * row_means(d_unit * unit)) / spread;
  const Array d_weight = (dy * unit).colwise().sum();
  const auto op = [&](const Inputs& in) {
    return centred ? layer_norm(in[0], flatten(in[1]), flatten(in[2]), 0.125)
                   : rms_norm(in[0], flatten(in[1]), 0.125) + in[2];
  };
  check_op(dtype, op, {x, weight, bias}, y + bias.replicate(11, 1), dy,
           {dx, d_weight, dy.colwise().sum()});
}

TEST_CASE("softmax, its logarithm and cross-entropy agree with Eigen", "[eigen]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Index width = GENERATE(3, 19, 131);
  CAPTURE(dtype, width);
  const Array x = drawn(5, width, 1, 5);
  const Array dy = drawn(5, width, 2);
  const Array p = softmax_of(x);
  check_op(dtype, [](const Inputs& in) { return softmax(in[0]); }, {x}, p, dy,
           {p * (dy - row_sums(dy * p))});
  check_op(dtype, [](const Inputs& in) { return log_softmax(in[0]); }, {x}, p.log(), dy,
           {dy - p * row_sums(dy)});

  const Eigen::Vector<Index, 5> targets(0, width - 1, -100, width / 2, 1);
  Array chosen = Array::Zero(5, width);
  for (const Index row : {0, 1, 3, 4}) {
    chosen(row, targets(row)) = 1;
  }
  check_op(dtype, [&](const Inputs& in) { return cross_entropy(in[0], targets); }, {x},
           Array::Constant(1, 1, -(chosen * p.log()).sum() / 4), Array::Constant(1, 1, 4),
           {p * row_sums(chosen) - chosen});
}

TEST_CASE("attention with shared heads agrees with Eigen", "[eigen]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Index time = GENERATE(1, 13, 131);
  const Index size = GENERATE(5, 19);
  CAPTURE(dtype, time, size);
  const Array q = drawn(time, 4 * size, 1, 1);
  const Array k = drawn(time, 2 * size, 2, 1);
  const Array v = drawn(time, 2 * size, 3, 1);
  const Array dy = drawn(time, 4 * size, 4, 1);
  const Array seen =
      Eigen::MatrixXd(Eigen::MatrixXd::Ones(time, time).triangularView<Eigen::Lower>());
  const double scale = 1 / std::sqrt(static_cast<double>(size));
  Array y = 0 * q;
  Arrays gradients{0 * q, 0 * k, 0 * v};
  for (Index head = 0; head < 4; ++head) {
    const auto own = [&](auto& of) { return of.middleCols(head * size, size); };
    const auto shared = [&](auto& of) { return of.middleCols(head / 2 * size, size); };
    const Array weights = (scale * product(own(q), shared(k).transpose())).exp() * seen;
    const Array p = weights / row_sums(weights);
    const Array dp = product(own(dy), shared(v).transpose());
    const Array d_scores = scale * p * (dp - row_sums(dp * p));
    own(y) = product(p, shared(v));
    own(gradients[0]) = product(d_scores, shared(k));
    shared(gradients[1]) += product(d_scores.transpose(), own(q));
    shared(gradients[2]) += product(p.transpose(), own(dy));
  }
  const auto op = [](const Inputs& in) {
    const auto batched = [](const Tensor& x) { return reshape(x, {1, x.size(0), x.size(1)}); };
    return causal_attention(batched(in[0]), batched(in[1]), batched(in[2]),
                            {.heads = 4, .key_value_heads = 2});
  };
  check_op(dtype, op, {q, k, v}, y, dy, gradients);
}

TEST_CASE("rotary positions agree with Eigen, in both directions", "[eigen]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Index pairs = GENERATE(1, 19);
  const bool backward = GENERATE(false, true);
  CAPTURE(dtype, pairs, backward);
  const Array x = drawn(7, 6 * pairs, 1);
  const Array frequencies = drawn(1, pairs, 2, 1).abs();
  const Array angles =
      product(Eigen::ArrayXd::LinSpaced(7, 0, 6), frequencies) * (backward ? -1 : 1);
  Array expected = x;
  for (Index first = 0; first < x.cols(); first += 2 * pairs) {
    const Array real = x.middleCols(first, pairs);
    const Array imaginary = x.middleCols(first + pairs, pairs);
    expected.middleCols(first, pairs) = real * angles.cos() - imaginary * angles.sin();
    expected.middleCols(first + pairs, pairs) = real * angles.sin() + imaginary * angles.cos();
  }
  const Tensor turned = tensor_of(x, dtype);
  dispatch(dtype, [&]<class T>(T) {
    detail::rotate_pairs<T>({.batch = 1,
                             .positions = 7,
                             .heads = 3,
                             .frequencies = {frequencies.data(), static_cast<std::size_t>(pairs)},
                             .backward = backward},
                            {detail::read<T>(turned), turned.size(1)},
                            {detail::write<T>(turned), turned.size(1)});
  });
  CHECK(roundings(turned, expected) < few_roundings);
}

/// The 31 random bits of each element from `first` on: two rounds of MurmurHash3's finaliser.
Array random_words(Random random, std::uint32_t first, Index count) {
  const auto mix = [](std::uint32_t bits) {
    bits = (bits ^ (bits >> 16U)) * 0x85ebca6bU;
    bits = (bits ^ (bits >> 13U)) * 0xc2b2ae35U;
    return bits ^ (bits >> 16U);
  };
  const auto low = static_cast<std::uint32_t>(random.bits(0));
  const auto high = static_cast<std::uint32_t>(random.bits(0) >> 32U);
  return Array::NullaryExpr(1, count, [&](Index /*row*/, Index at) -> double {
    return mix(mix(first + static_cast<std::uint32_t>(at) + low) ^ high) >> 1U;
  });
}

TEST_CASE("dropout and random draws agree with Eigen on the same random bits", "[eigen]") {
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const Index count = GENERATE(1, 19, 1031);
  CAPTURE(dtype, count);
  const Random key(7);
  const Array words = random_words(key, 5, count);
  const Array u = (words / 128).floor() * 0x1p-24;
  const Array turn = (random_words(key.fork(1), 5, count) / 128).floor() * 0x1p-24;
  const Array x = drawn(1, count, 1);
  const Tensor out = tensor_of(x, dtype);
  dispatch(dtype, [&]<class T>(T) {
    T* const values = detail::write<T>(out);
    detail::apply_dropout<T>({0.25, key, 5}, out.numel(), values, values);
    CHECK(roundings(out, x * (words >= 0x1p29).cast<double>() / 0.75) <= 2);
    detail::fill_uniform(key, {5, 5 + out.numel()}, -1, 3, values);
    CHECK(roundings(out, 4 * u - 1) <= 1);
    detail::fill_normal(key, {5, 5 + out.numel()}, 1, 2, values);
  });
  const Array normal = (-2 * (1 - u).log()).sqrt() * (std::numbers::pi * turn).cos();
  CHECK(roundings(out.copy(DType::float32), 1 + 2 * normal) < few_roundings);  // Drawn in float.
}

}  // namespace lockstep::testing::eigen_kernels
