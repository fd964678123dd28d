#include "lockstep/kernels/vec.hpp"

#include "kernels/arrays.hpp"
#include "lockstep/kernels/vec_math.hpp"
#include "support/catch.hpp"

namespace kernel_tests {
namespace {

using namespace lockstep::detail;

/// The largest relative error of `ours` between -`reach` and `reach`, in units of T's epsilon.
template <class T, class Ours>
double worst_error(double reach, Ours ours, double (*exact)(double)) {
  double worst = 0;
  for (const T x : noise<T>(3000, 1, reach)) {
    const double wanted = exact(double{x});
    const double error = std::abs(ours(splat(x))[0] / wanted - 1);
    if (std::isnan(error)) {
      return infinity<double>;
    }
    worst = std::max(worst, error);
  }
  return worst / std::numeric_limits<T>::epsilon();
}

TEMPLATE_TEST_CASE("vectors are as wide as the target's registers", "", float, double) {
#if defined(__AVX512F__)
  CHECK(sizeof(Vec<TestType>) == 64);
#elif defined(__AVX__)
  CHECK(sizeof(Vec<TestType>) == 32);
#else
  CHECK(sizeof(Vec<TestType>) == 16);
#endif
}

TEMPLATE_TEST_CASE("exp, tanh and erf agree with the C library to the last digits", "", float,
                   double) {
  using T = TestType;
  for (const double reach : {1e-20, 1e-3, 1.5, 7.0, sizeof(T) == 4 ? 86.0 : 707.0}) {
    CAPTURE(reach);
    CHECK(worst_error<T>(
              reach, [](Vec<T> x) { return exp(x); }, std::exp) <= 2);
    CHECK(worst_error<T>(
              reach, [](Vec<T> x) { return tanh(x); }, std::tanh) <= 4);
    CHECK(worst_error<T>(
              reach, [](Vec<T> x) { return erf(x); }, std::erf) <= 3);
  }
}

TEMPLATE_TEST_CASE("exp, tanh and erf have the right limits and keep a NaN", "", float, double) {
  using T = TestType;
  const Vec<T> huge = splat(infinity<T>);
  const Vec<T> nan = splat(not_a_number<T>);
  const T largest = std::log(std::numeric_limits<T>::max());
  CHECK(exp(-huge)[0] == 0);
  CHECK(exp(splat<T>(-1000))[0] == 0);
  CHECK(exp(Vec<T>{})[0] == 1);
  CHECK(exp(splat(largest - T{0.125}))[0] == Approx(std::exp(largest - T{0.125})));
  CHECK(exp(splat(largest + T{0.125}))[0] == infinity<T>);
  CHECK(exp(huge)[0] == infinity<T>);
  CHECK(tanh(-huge)[0] == -1);
  CHECK(erf(-huge)[0] == -1);
  CHECK(sigmoid(-huge)[0] == 0);
  CHECK(sigmoid(huge)[0] == 1);
  CHECK(std::isnan(exp(nan)[0]));
  CHECK(std::isnan(tanh(nan)[0]));
  CHECK(std::isnan(erf(nan)[0]));
}

TEMPLATE_TEST_CASE("the square root is correctly rounded", "", float, double) {
  using T = TestType;
  std::vector<T> values = noise<T>(1000, 2, 100);
  values[0] = 0;
  values[1] = std::numeric_limits<T>::denorm_min();
  std::vector<T> expected(values.size());
  std::transform(values.begin(), values.end(), expected.begin(),
                 [](T x) { return std::sqrt(std::abs(x)); });
  const auto root = [](Vec<T>& x) { x = sqrt(abs(x)); };
  each(values.size(), root, values.data());
  CHECK(values == expected);
}

TEMPLATE_TEST_CASE("each reads, updates and writes exactly its elements", "", float, double) {
  using T = TestType;
  const auto body = [](Vec<T> in, Vec<T>& both, Vec<T>& out) {
    out = in - both;
    both += in;
  };
  for (std::size_t count = 0; count <= 2 * lanes<T> + 1; ++count) {
    const std::vector<T> in(count, 5);
    std::vector<T> both(count + 1, 3);
    std::vector<T> out(count + 1, -1);
    each(count, body, in.data(), both.data(), write_only(out.data()));
    for (std::size_t index = 0; index <= count; ++index) {
      CHECK(both[index] == (index < count ? 8 : 3));
      CHECK(out[index] == (index < count ? 2 : -1));
    }
  }
}

TEMPLATE_TEST_CASE("each gives the same bits wherever an array is cut", "", float, double) {
  using T = TestType;
  const std::vector<T> in = noise<T>(70, 3);
  const auto body = [](Vec<T> x, Vec<T>& y) { y = y * T(0.9) + x * x * T(0.1) + exp(x * y); };
  std::vector<T> whole = noise<T>(in.size(), 4);
  each(in.size(), body, in.data(), whole.data());
  for (std::size_t cut = 0; cut <= in.size(); ++cut) {
    std::vector<T> parts = noise<T>(in.size(), 4);
    each(cut, body, in.data(), parts.data());
    each(in.size() - cut, body, in.data() + cut, parts.data() + cut);
    CHECK(parts == whole);
  }
}

}  // namespace
}  // namespace kernel_tests
