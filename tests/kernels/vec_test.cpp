// The elementwise kernels, the choice of instruction set, and that all sets give the same bits.

#include <functional>
#include <string>

#include "kernels/arrays.hpp"
#include "lockstep/kernels/activations.hpp"
#include "lockstep/kernels/broadcast.hpp"
#include "lockstep/kernels/convert.hpp"
#include "lockstep/kernels/math.hpp"
#include "support/catch.hpp"

namespace kernel_tests {
namespace {

using namespace lockstep::detail;

template <Function F, class T>
T value_at(T x, double exponent = 0) {
  function_forward<F>(exponent, 1, &x, &x);
  return x;
}

/// The largest relative error at `points`, in units of T's epsilon.
template <Function F, class T>
double worst_error(const std::vector<T>& points, const std::function<double(double)>& exact,
                   double exponent = 0) {
  std::vector<T> found(points.size());
  function_forward<F>(exponent, points.size(), points.data(), found.data());
  Doubles ratios;
  for (std::size_t index = 0; index < points.size(); ++index) {
    ratios.push_back(found[index] / exact(points[index]));
  }
  return distance(ratios, Doubles(points.size(), 1)) / std::numeric_limits<T>::epsilon();
}

TEMPLATE_TEST_CASE("functions agree with the C library to the last digits", "", float, double) {
  using T = TestType;
  for (const double reach : {1e-20, 1e-3, 1.5, 7.0, sizeof(T) == 4 ? 86.0 : 707.0}) {
    CAPTURE(reach);
    std::vector<T> x = noise<T>(2000, 1, reach);
    CHECK(worst_error<Function::exp>(x, [](double at) { return std::exp(at); }) <= 2);
    CHECK(worst_error<Function::tanh>(x, [](double at) { return std::tanh(at); }) <= 4);
    CHECK(worst_error<Function::sin>(x, [](double at) { return std::sin(at); }) <= 2);
    CHECK(worst_error<Function::cos>(x, [](double at) { return std::cos(at); }) <= 2);
    std::transform(x.begin(), x.end(), x.begin(), [](T at) { return std::exp(at) * T{1.001}; });
    CHECK(worst_error<Function::log>(x, [](double at) { return std::log(at); }) <= 1);
    CHECK(worst_error<Function::sqrt>(x, [](double at) { return std::sqrt(static_cast<T>(at)); }) ==
          0);
    CHECK(worst_error<Function::pow>(
              x, [](double at) { return std::pow(at, -0.75); }, -0.75) <= 3);
  }
  CHECK(portable::pow(0.999, 20000) == Approx(std::pow(0.999, 20000)).epsilon(1e-15));
}

TEMPLATE_TEST_CASE("the sine of a huge angle is right", "", float, double) {
  for (TestType x = 3e4; std::isfinite(x); x *= -7) {
    CAPTURE(x);
    CHECK(std::abs(value_at<Function::sin>(x) - std::sin(double{x})) < tolerance<TestType> / 8);
  }
}

TEMPLATE_TEST_CASE("functions treat zeros, infinities and NaNs as the C library does", "", float,
                   double) {
  using T = TestType;
  const auto alike = [](T ours, T theirs) {
    return std::isnan(theirs) ? std::isnan(ours)
                              : ours == theirs || std::abs(ours / theirs - 1) < tolerance<T>;
  };
  const T largest = std::log(std::numeric_limits<T>::max());
  for (const T x : std::vector<T>{0, -T{0}, 1, -1, -3, 1000, -1000, largest - T{0.125},
                                  largest + T{0.125}, infinity<T>, -infinity<T>, not_a_number<T>}) {
    CAPTURE(x);
    CHECK(alike(value_at<Function::exp>(x), std::exp(x)));
    CHECK(alike(value_at<Function::log>(x), std::log(x)));
    CHECK(alike(value_at<Function::tanh>(x), std::tanh(x)));
    CHECK(alike(value_at<Function::cos>(x), std::cos(x)));
    CHECK(alike(value_at<Function::sigmoid>(x), x > largest - 1 ? 1 : 1 / (1 + std::exp(-x))));
    for (const T exponent :
         std::vector<T>{0, 1, 2, 3, 4, -1, -2, 0.5, -1.5, infinity<T>, not_a_number<T>}) {
      CAPTURE(exponent);
      CHECK(alike(value_at<Function::pow>(x, exponent), std::pow(x, exponent)));
    }
  }
  const T least = std::numeric_limits<T>::denorm_min();
  CHECK(alike(value_at<Function::log>(least), std::log(least)));
}

TEMPLATE_TEST_CASE("a kernel writes exactly its elements, with the same bits wherever it starts",
                   "", float, double) {
  using T = TestType;
  const std::vector<T> x = noise<T>(40, 3);
  std::vector<T> whole(x.size());
  function_forward<Function::tanh>(0, x.size(), x.data(), whole.data());
  for (std::size_t cut = 0; cut < x.size(); ++cut) {
    std::vector<T> parts(x.size(), 9);
    function_forward<Function::tanh>(0, cut, x.data(), parts.data());
    CHECK(parts[cut] == 9);
    function_forward<Function::tanh>(0, x.size() - cut, &x[cut], &parts[cut]);
    CHECK(parts == whole);
  }
}

TEST_CASE("threads convert in place, and sum a broadcast back, as one thread does") {
  constexpr std::size_t count = 300'001;
  const std::vector<float> x = noise<float>(count, 4);
  CHECK(same_at_any_threads([&] {
    std::vector<float> values = x;
    auto* const upper = reinterpret_cast<std::byte*>(values.data()) + 2 * count;
    convert(values.data(), lockstep::DType::float32, values.data(), lockstep::DType::float16,
            count);
    std::memcpy(upper, values.data(), 2 * count);
    convert(upper, lockstep::DType::float16, values.data(), lockstep::DType::float32, count);
    CHECK(distance(values, x) < 1e-3);
    return values;
  }));
  const Sizes sizes{30, 50, 130};
  for (const Sizes& small : std::vector<Sizes>{{}, {130}, {50, 1}, {30, 1, 130}}) {
    const Sizes strides = broadcast_strides(small, 3);
    Doubles expected(product_of(small));
    for (std::size_t index = 0; index < product_of(sizes); ++index) {
      expected[index / 6500 * strides[0] + index / 130 % 50 * strides[1] +
               index % 130 * strides[2]] += x[index];
    }
    CHECK(same_at_any_threads([&] {
      std::vector<float> sums(expected.size());
      add_unbroadcast(sizes, x.data(), small, sums.data());
      CHECK(distance(sums, expected) < 1e-4);
      return sums;
    }));
  }
}

TEST_CASE("LOCKSTEP_CPU must name kernels that this CPU can run") {
  CHECK(choose_cpu_level("baseline").set == InstructionSet::baseline);
  CHECK(cpu_runs(choose_cpu_level("")));
  CHECK_THROWS_WITH(choose_cpu_level("sse9"),
                    contains("\"sse9\", but the kernels that this CPU can run are baseline"));
  CHECK_THROWS(
      choose_cpu_level(choose_cpu_level("").set == InstructionSet::neon ? "avx2" : "neon"));
}

/// What each kernel that adds across lanes, or has a function of its own, makes of rows of `width`.
template <class T>
std::vector<T> results_of(const Kernels<T>& table, std::size_t width) {
  constexpr std::size_t rows = 7;
  const std::size_t count = rows * width;
  const std::vector<T> values = noise<T>(2 * count, width, 3);
  const T* const x = values.data();
  const T* const y = x + count;
  std::vector<T> all(40 * count + 64);
  T* next = all.data();
  const auto room = [&] { return std::exchange(next, next + count); };
  *room() = table.dot(count, x, y);
  *room() = static_cast<T>(table.sum(x, count));
  const auto apply_and_chain = [&]<Function F>(FunctionTag<F> function) {
    T* const out = room();
    FunctionKernels<T, Function::abs>{table.instructions}.apply({}, 0, count, x, out);
    const FunctionKernels<T, F> own{table.instructions};
    own.apply(function, 1.7, count, out, out);
    own.chain(function, 1.7, count, out, y, room());
  };
  [&]<int... Number>(std::integer_sequence<int, Number...>) {
    (apply_and_chain(FunctionTag<static_cast<Function>(Number)>{}), ...);
  }
  (std::make_integer_sequence<int, static_cast<int>(Function::cos) + 1>{});
  for (const Activation activation :
       {Activation::silu, Activation::gelu_tanh, Activation::gelu_erf}) {
    table.activate_backward({activation, x, y, room()}, {y, room()}, {0, count});
  }
  for (const bool flag : {false, true}) {
    table.softmax(flag, rows, width, x, room());
    table.softmax_backward(flag, rows, width, x, y, room());
    table.normalize_backward({rows, width, x, y, nullptr, 0.1, flag}, {0, rows},
                             {y, room(), false, room()});
    table.multiply_row({1,
                        flag ? rows : width,
                        flag ? width : rows,
                        {x, width},
                        {y, width, flag},
                        {room(), width},
                        false,
                        nullptr,
                        T(0.3)});
  }
  table.draw({true, 0.3, 0.1}, lockstep::Random(1), {5, 5 + count}, room());
  return all;
}

TEMPLATE_TEST_CASE("every instruction set that this CPU has gives the same bits", "", float,
                   double) {
  for (const std::size_t width : {1, 3, 8, 13, 16, 20, 28, 45, 150}) {
    const auto expected = results_of(kernels_of<TestType>(InstructionSet::baseline), width);
    for (const CpuLevel& level : cpu_levels) {
      CAPTURE(width, level.name);
      CHECK((!cpu_runs(level) ||
             same_bytes(results_of(kernels_of<TestType>(level.set), width), expected)));
    }
  }
}

TEST_CASE("the baseline's fused multiply-add rounds once, even next to a tie") {
  // (1 + 2^-12)^2 lies halfway between two floats, and the term is too small for a double to see.
  const float factor = 1 + 0x1p-12F;
  const float direction = -factor;
  for (const float term : {0x1p-70F, -0x1p-70F}) {
    float weight = term;
    kernels_of<float>(InstructionSet::baseline).descend(1, 1, factor, &direction, &weight);
    CHECK(weight == 1 + 0x1p-11F + (term > 0 ? 0x1p-23F : 0));
  }
}

}  // namespace
}  // namespace kernel_tests
