#include "lockstep/nn/matmul.hpp"

#include "lockstep/nn/split_layers.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

/// A layer's output, and the gradients of its input and of its weight.
std::vector<Tensor> three_products(Matmul matmul, DType dtype) {
  Linear layer(90, 70, false);
  const auto drawn = [&](const Shape& shape, std::uint64_t seed) {
    return randn(shape, Random(seed), dtype);
  };
  layer.weight = Parameter(drawn({70, 90}, 1));
  set_matmul(layer, matmul);
  const Parameter x(drawn({80, 90}, 2));
  const Tensor y = layer(x);
  sum(y * drawn({80, 70}, 3)).backward();
  return {y.detach(), x.grad(), layer.weight.grad()};
}

TEST_CASE("set_matmul rounds all three products of a float32 layer, and none of a float64 one") {
  // Rounding to steps of 1 leaves an error of 0.29 in each factor. A typical value is about 5,000
  // steps in int16 at these sizes, and 30 in int8.
  const auto [matmul, expected] =
      GENERATE(std::pair{Matmul::int16, 0.41 / 5000}, std::pair{Matmul::int8, 0.41 / 30});
  const std::vector<Tensor> exact = three_products(Matmul::fp32, DType::float32);
  const std::vector<Tensor> rounded = three_products(matmul, DType::float32);
  for (std::size_t index = 0; index < 3; ++index) {
    const Tensor ratio = sum(pow(rounded[index] - exact[index], 2)) / sum(pow(exact[index], 2));
    CHECK(sqrt(ratio).item() == Approx(expected).epsilon(0.3));
    CHECK(three_products(matmul, DType::float64)[index].to_vector() ==
          three_products(Matmul::fp32, DType::float64)[index].to_vector());
  }
}

TEST_CASE("the slices of a layer multiply as it did, and fp32 undoes set_matmul") {
  Linear layer(40, 6);
  const Tensor x = randn({3, 40}, Random(1));
  const Numbers plain = layer(x).to_vector();
  set_matmul(layer, Matmul::int8);
  const Numbers rounded = layer(x).to_vector();
  CHECK(rounded != plain);
  LinearSlices slices(layer);
  slices.split_by_column(TensorParallel(2));
  CHECK(concat({slices[0](x), slices[1](x)}, 1).to_vector() == rounded);
  set_matmul(layer, Matmul::fp32);
  CHECK(concat({slices[0](x), slices[1](x)}, 1).to_vector() == plain);
}

}  // namespace
}  // namespace lockstep::testing
