#include <cmath>
#include <cstddef>
#include <limits>
#include <utility>
#include <vector>

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

/// A convolution as a sum over the window's taps, each a product across channels.
Tensor convolution_by_taps(const Tensor& x, const Tensor& weight, ConvolutionOptions options) {
  if (const std::size_t groups = std::exchange(options.groups, 1); groups > 1) {
    Tensors parts;
    for (std::size_t group = 0; group < groups; ++group) {
      const auto part = [&](const Tensor& whole, int dim) {
        const std::size_t size = whole.size(dim) / groups;
        return slice(whole, dim, group * size, (group + 1) * size);
      };
      parts.push_back(convolution_by_taps(part(x, 1), part(weight, 0), options));
    }
    return concat(parts, 1);
  }
  const auto shifted = [&](const Tensor& from, int dim, std::size_t tap) {
    Shape border = from.shape();
    border[static_cast<std::size_t>(dim)] = options.padding;
    const Tensor zeros = Tensor::zeros(border, DType::float64);
    const Tensor padded = concat({zeros, from, zeros}, dim);
    Tensors lines;
    const std::size_t last = (weight.size(dim) - 1) * options.dilation;
    const std::size_t offset = tap * options.dilation;
    for (std::size_t at = 0; at + last < padded.size(dim); at += options.stride) {
      lines.push_back(slice(padded, dim, at + offset, at + offset + 1));
    }
    return concat(lines, dim);
  };
  Tensor total = doubles({}, {0});
  for (std::size_t row = 0; row < weight.size(2); ++row) {
    for (std::size_t column = 0; column < weight.size(3); ++column) {
      const Tensor tap = flatten(slice(slice(weight, 2, row, row + 1), 3, column, column + 1), 1);
      total = total + linear(permute(shifted(shifted(x, 2, row), 3, column), {0, 2, 3, 1}), tap);
    }
  }
  return permute(total, {0, 3, 1, 2});
}

TEST_CASE("conv2d slides its filter without flipping it") {
  const Tensor x = doubles({1, 1, 2, 3}, {1, 2, 3, 4, 5, 6});
  const Tensor weight = doubles({1, 1, 2, 2}, {1, 0, 0, 10});
  CHECK(gap(conv2d(x, weight, doubles({1}, {100})), doubles({1, 1, 1, 2}, {151, 162})) == 0);
  CHECK(gap(conv2d(x, weight, {}, {.stride = 2, .padding = 1}),
            doubles({1, 1, 2, 2}, {10, 30, 0, 5})) == 0);
}

TEST_CASE("conv2d and its gradients equal a sum over taps, for random sizes") {
  for (std::uint64_t seed = 0; seed < 40; ++seed) {
    const auto size = [random = Random(seed)](std::size_t bound, std::size_t index) {
      return 1 + random.below(bound, index);
    };
    // The first three have several blocks of taps, of filters and of samples. The fourth has rows
    // so long that its samples are not interleaved.
    const std::vector<std::pair<Shape, Shape>> large{{{5, 32, 9, 8}, {3, 32, 3, 3}},
                                                     {{3, 2, 3, 3}, {130, 2, 3, 3}},
                                                     {{133, 1, 3, 4}, {2, 1, 2, 2}},
                                                     {{2, 2, 9, 35}, {3, 2, 3, 3}}};
    const bool drawn = seed >= large.size();
    const ConvolutionOptions options =
        drawn ? ConvolutionOptions{size(3, 6), size(5, 7) - 1, size(2, 8), size(2, 9)}
              : ConvolutionOptions{.padding = 1};
    const std::size_t channels = size(3, 0);
    const Parameter x(
        noise(drawn ? Shape{size(5, 10), channels * options.groups, 6 + size(4, 1), 6 + size(12, 2)}
                    : large[seed].first,
              1));
    const Parameter weight(
        noise(drawn ? Shape{size(4, 3) * options.groups, channels, size(4, 4), size(4, 5)}
                    : large[seed].second,
              2));
    const auto results = [&](const Tensor& out) {
      sum(out * noise(out.shape(), 3)).backward();
      return concat(
          {flatten(out), doubles({x.numel() + weight.numel()}, take_gradients({x, weight}))});
    };
    CAPTURE(seed);
    CHECK(gap(results(conv2d(x, weight, {}, options)),
              results(convolution_by_taps(x, weight, options))) < 1e-11);
  }
}

TEST_CASE("conv2d's working space does not grow with the batch or the height") {
  const detail::Override<std::size_t> threads(detail::context().threads, 2);
  reset_peak_memory();
  conv2d(Tensor::zeros({2, 8, 1000, 50}), Tensor::zeros({1, 8, 3, 3}));
  CHECK(memory_usage().highest.buffers < std::size_t{1} << 20U);
}

TEST_CASE("conv2d of no samples gives a zero gradient, and of no channels its bias") {
  const Parameter weight(noise({2, 1, 1, 1}, 0));
  sum(conv2d(noise({0, 1, 2, 2}, 0), weight)).backward();
  CHECK(weight.grad().to_vector() == Numbers{0, 0});
  CHECK(conv2d(noise({1, 0, 1, 2}, 0), noise({2, 0, 1, 1}, 0), doubles({2}, {3, 4})).to_vector() ==
        Numbers{3, 3, 4, 4});
}

TEST_CASE("conv2d in float32 agrees with float64") {
  const Tensor x = noise({7, 3, 5, 15}, 0);
  const Tensor weight = noise({4, 3, 3, 3}, 1);
  CHECK(gap(conv2d(x.copy(DType::float32), weight.copy(DType::float32)), conv2d(x, weight)) < 1e-5);
}

TEST_CASE("pooling takes each window's largest element or its mean") {
  const Tensor x = doubles({1, 1, 2, 5}, {-1, -2, -8, -4, 9, -6, -7, -3, -5, 9});
  CHECK(gap(max_pool2d(x, 2), doubles({1, 1, 1, 2}, {-1, -3})) == 0);
  CHECK(gap(avg_pool2d(x, 2), doubles({1, 1, 1, 2}, {-4, -5})) == 0);
  CHECK(gap(max_pool2d(x, 2, {.padding = 1}), doubles({1, 1, 2, 3}, {-1, -2, 9, -6, -3, 9})) == 0);
  CHECK(gap(avg_pool2d(x, 2, {.stride = 3, .padding = 1}), doubles({1, 1, 1, 2}, {-0.25, -3})) ==
        0);
  const double nan = std::numeric_limits<double>::quiet_NaN();
  CHECK(std::isnan(max_pool2d(doubles({1, 1, 2, 2}, {1, nan, 3, 2}), 2).item()));
}

TEST_CASE("convolution and pooling match finite differences") {
  CHECK(op_slope_error({{2, 2, 4, 5}, {3, 2, 3, 2}, {3}}, [](auto& x) {
          return conv2d(x[0], x[1], x[2], {.stride = 2, .padding = 1});
        }) < slope_tolerance);
  const PoolOptions options{.stride = 2, .padding = 1};
  CHECK(op_slope_error({{2, 2, 4, 5}}, [&](auto& x) { return max_pool2d(x[0], 3, options); }) <
        slope_tolerance);
  CHECK(op_slope_error({{2, 2, 4, 5}}, [&](auto& x) { return avg_pool2d(x[0], 3, options); }) <
        slope_tolerance);
}

TEST_CASE("image ops name a window that does not fit") {
  const Tensor x = noise({1, 2, 3, 3}, 0);
  CHECK_THROWS_WITH(conv2d(x, noise({1, 1, 2, 2}, 0)),
                    contains("conv2d") && contains("[1, 1, 2, 2]"));
  CHECK_THROWS_WITH(conv2d(x, noise({1, 2, 4, 2}, 0)), contains("a window of 4 x 2"));
  CHECK_THROWS_WITH(conv2d(x, x, {}, {.stride = 0}), contains("stride 0"));
  CHECK_THROWS_WITH(conv2d(x, x, {}, {.dilation = 2}), contains("dilation 2"));
  CHECK_THROWS_WITH(conv2d(x, x, {}, {.groups = 3}), contains("2 channels do not divide into 3"));
  CHECK_THROWS_WITH(max_pool2d(noise({3, 3}, 0), 2), contains("max_pool2d") && contains("[3, 3]"));
  CHECK_THROWS_WITH(avg_pool2d(x, 2, {.padding = 2}), contains("more than half"));
}

}  // namespace
}  // namespace lockstep::testing
