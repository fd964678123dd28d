#include <algorithm>
#include <cmath>

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

/// Dropout of ones, as the first site of a micro-batch that holds `samples`.
Tensor mask_of(Range samples, const Shape& shape, std::uint64_t step = 0) {
  const detail::Override random(detail::context().random, {.seed = 3, .step = step});
  const detail::Override running(detail::context().samples, samples);
  return dropout(Tensor::full(shape, 1), 0.5);
}

TEST_CASE("randn and rand have their distributions' moments, and follow their key") {
  const Tensor normal = randn({40'000}, Random(1));
  const Tensor uniform = rand({40'000}, Random(1), DType::float64);
  CHECK(mean(normal).item() == Approx(0).margin(0.02));
  CHECK(mean(normal * normal).item() == Approx(1).margin(0.03));
  CHECK(mean(uniform).item() == Approx(0.5).margin(0.01));
  CHECK(mean(uniform * uniform).item() == Approx(1.0 / 3).margin(0.01));
  CHECK(gap(normal, randn({40'000}, Random(1))) == 0);
  CHECK(gap(normal, randn({40'000}, Random(2))) > 1);
}

TEST_CASE("dropout zeroes its share and scales the rest") {
  manual_seed(1);
  const Tensor ones = Tensor::full({20'000}, 1);
  const Numbers out = dropout(ones, 0.75).to_vector();
  const auto kept = std::count(out.begin(), out.end(), 4);
  CHECK(std::abs(kept - 5000) < 250);
  CHECK(std::count(out.begin(), out.end(), 0) == 20'000 - kept);
  CHECK(dropout(ones, 0.75).to_vector() != out);
  CHECK(sum(dropout(ones, 1)).item() == 0);
  CHECK(op_slope_error({{3, 9}}, [](auto& x) { return dropout(x[0], 0.4); }) < slope_tolerance);
  CHECK_THROWS_WITH(dropout(ones, 1.5), contains("dropout") && contains("1.5"));
}

TEST_CASE("dropout that is off changes nothing and draws nothing") {
  manual_seed(1);
  const Tensor x = noise({1, 5, 3}, 0);
  CHECK(gap(dropout(x, 0), x) == 0);
  CHECK(gap(dropout(x, 0.5, false), x) == 0);
  causal_attention(x, {});
  CHECK(detail::context().random.site == 0);
}

TEST_CASE("a sample's dropout mask does not depend on how the batch is cut") {
  const Tensor whole = mask_of({0, 5}, {5, 37});
  CHECK(gap(concat({mask_of({0, 2}, {2, 37}), mask_of({2, 5}, {3, 37})}), whole) == 0);
  CHECK(gap(mask_of({0, 5}, {5, 37}, 1), whole) > 0);
  // These do not divide by sample, so they only have to differ.
  CHECK(gap(mask_of({0, 2}, {101}), mask_of({2, 4}, {101})) > 0);
}

TEST_CASE("outside accumulation, micro-batches take consecutive parts of one mask") {
  const Tensor whole = mask_of({}, {2, 50});
  const detail::Override<std::size_t> second(detail::context().micro_batch, 1);
  CHECK(gap(mask_of({}, {1, 50}), slice(whole, 0, 1, 2)) == 0);
}

}  // namespace
}  // namespace lockstep::testing
