// Statistical bounds are five standard errors wide, and every draw is seeded.

#include "lockstep/kernels/noise.hpp"

#include "kernels/arrays.hpp"
#include "support/catch.hpp"

namespace kernel_tests {
namespace {

using namespace lockstep::detail;
using lockstep::Random;
using lockstep::Range;

constexpr std::size_t draws = 100'000;
constexpr std::size_t two_to_32 = std::size_t{1} << 32U;

template <class T>
std::vector<T> normal_draws(Random key, Range elements, double mean = 0, double deviation = 1) {
  std::vector<T> values(elements.size());
  fill_normal(key, elements, mean, deviation, values.data());
  return values;
}

template <class T>
std::vector<T> uniform_draws(Random key, Range elements) {
  std::vector<T> values(elements.size());
  fill_uniform(key, elements, -0.3, 0.9, values.data());
  return values;
}

template <class T>
std::vector<T> dropped_ones(Random key, Range elements, double probability = 0.5) {
  std::vector<T> values(elements.size(), 1);
  apply_dropout({probability, key, elements.begin}, values.size(), values.data(), values.data());
  return values;
}

/// Checks that the share of `values` under `bound` is `expected`.
template <class T>
void check_share(const std::vector<T>& values, double bound, double expected) {
  const auto under = std::count_if(values.begin(), values.end(), [&](T x) { return x < bound; });
  CAPTURE(bound);
  CHECK(std::abs(static_cast<double>(under) / draws - expected) <=
        5 * std::sqrt(expected * (1 - expected) / draws));
}

TEMPLATE_TEST_CASE("initial values have the distribution asked for", "", float, double) {
  const auto normal = normal_draws<TestType>(Random(1), {0, draws}, 3, 2);
  for (const double sigmas : {-7.0, -3.0, -1.5, -0.5, 0.0, 0.2, 1.0, 2.0, 3.5, 7.0}) {
    check_share(normal, 3 + 2 * sigmas, std::erfc(-sigmas / std::sqrt(2)) / 2);
  }
  const auto uniform = uniform_draws<TestType>(Random(2), {0, draws});
  for (const double share : {0.0, 0.01, 0.3, 0.5, 0.99, 1.0}) {
    check_share(uniform, -0.3 + 1.2 * share, share);
  }
}

TEMPLATE_TEST_CASE("dropout drops its share and keeps the mean", "", float, double) {
  for (const double probability : {0.0, 0.1, 0.75, 1.0}) {
    const auto values = dropped_ones<TestType>(Random(3), {0, draws}, probability);
    check_share(values, 0.5, probability);
    CHECK(std::all_of(values.begin(), values.end(), [&](TestType value) {
      return value == 0 || value == static_cast<TestType>(1 / (1 - probability));
    }));
  }
}

TEST_CASE("a dropout mask is the same in float and double") {
  CHECK(widened(dropped_ones<float>(Random(4), {3, 200})) ==
        dropped_ones<double>(Random(4), {3, 200}));
}

TEMPLATE_TEST_CASE("any slice of random values has the bits of the whole", "", float, double) {
  using T = TestType;
  const auto check = [](auto make) {
    for (const std::size_t start : {std::size_t{0}, two_to_32 - 13}) {
      const std::vector<T> whole = make(Range{start, start + 2100});
      for (std::size_t cut = 0; cut < 35; ++cut) {
        std::vector<T> parts = make(Range{start, start + cut});
        const std::vector<T> rest = make(Range{start + cut, start + 2100});
        parts.insert(parts.end(), rest.begin(), rest.end());
        CHECK(parts == whole);
      }
    }
  };
  check([](Range range) { return normal_draws<T>(Random(5), range, 0.1, 0.02); });
  check([](Range range) { return uniform_draws<T>(Random(5), range); });
  check([](Range range) { return dropped_ones<T>(Random(5), range); });
}

TEST_CASE("random values are unrelated to their neighbours and to other keys") {
  const auto check = [](auto make) {
    const Doubles base = make(Random(6), Range{0, draws});
    CHECK(std::abs(dot(base, make(Random(7), Range{0, draws}))) < 5 * std::sqrt(draws));
    for (const std::size_t lag : std::vector<std::size_t>{1, 2, 8, 64, 768, 65536, two_to_32}) {
      CAPTURE(lag);
      CHECK(std::abs(dot(base, make(Random(6), Range{lag, lag + draws}))) < 5 * std::sqrt(draws));
    }
  };
  check([](Random key, Range range) { return normal_draws<double>(key, range); });
  check([](Random key, Range range) { return plus(dropped_ones<double>(key, range), -1); });
}

}  // namespace
}  // namespace kernel_tests
