#include "lockstep/kernels/gemm.hpp"
#include "lockstep/core/eigen.hpp"
#include "lockstep/kernels/matrix.hpp"

#include "kernels/arrays.hpp"
#include "support/catch.hpp"

namespace kernel_tests {
namespace {

using namespace lockstep::detail;

struct ProductCase {
  std::size_t m = 0;
  std::size_t n = 0;
  std::size_t k = 0;
  bool a_transposed = false;
  bool b_transposed = false;
  bool accumulate = false;
  bool biased = false;
  std::size_t gap = 0;  ///< Unused elements before every row, which also misalign it.
};

/// A matrix with NaNs in its gaps, so that reading one shows. It ends with its last element.
template <class T>
struct Gapped {
  using Dense = Eigen::Matrix<double, Eigen::Dynamic, Eigen::Dynamic>;
  std::vector<T> storage;
  Strided<T> view;
  Dense dense;  ///< After any transposing.

  Gapped(std::size_t rows, std::size_t columns, bool transposed, std::size_t gap,
         std::uint64_t seed)
      : dense(rows, columns) {
    const std::size_t stride = (transposed ? rows : columns) + gap;
    storage.assign(std::max((transposed ? columns : rows) * stride, gap), not_a_number<T>);
    view = {storage.data() + gap, stride};
    const std::vector<T> values = noise<T>(rows * columns, seed);
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t column = 0; column < columns; ++column) {
        T& element = transposed ? view.row(column)[row] : view.row(row)[column];
        dense.data()[column * rows + row] = element = values[row * columns + column];
      }
    }
  }
};

/// Checks a product against Eigen's, and returns it.
template <class T>
std::vector<T> checked_product(const ProductCase& test) {
  const Gapped<T> a(test.m, test.k, test.a_transposed, test.gap, 1);
  const Gapped<T> b(test.k, test.n, test.b_transposed, test.gap, 2);
  const Gapped<T> bias(1, test.n, false, test.gap, 3);
  Gapped<T> c(test.m, test.n, false, test.gap, 4);
  if (!test.accumulate) {
    std::fill(c.storage.begin(), c.storage.end(), not_a_number<T>);
  }
  gemm<T>({.m = test.m,
           .n = test.n,
           .k = test.k,
           .a = {a.view.data, a.view.stride, test.a_transposed},
           .b = {b.view.data, b.view.stride, test.b_transposed},
           .c = c.view,
           .accumulate = test.accumulate,
           .bias = test.biased ? bias.view.data : nullptr,
           .scale = T{0.75}});

  const typename Gapped<T>::Dense product = a.dense * b.dense;
  std::vector<T> actual;
  std::vector<double> expected;
  for (std::size_t row = 0; row < test.m; ++row) {
    for (std::size_t column = 0; column < test.n; ++column) {
      const std::size_t index = column * test.m + row;
      actual.push_back(std::exchange(c.view.row(row)[column], not_a_number<T>));
      expected.push_back(0.75 * product.data()[index] +
                         (test.accumulate ? c.dense.data()[index] : 0) +
                         (test.biased ? bias.dense.data()[column] : 0));
    }
  }
  CAPTURE(test.m, test.n, test.k, test.a_transposed, test.b_transposed, test.accumulate,
          test.biased, test.gap);
  CHECK(distance(actual, expected) <= tolerance<T> * (1 + static_cast<double>(test.k) / 100));
  CHECK(std::all_of(c.storage.begin(), c.storage.end(), [](T gap) { return std::isnan(gap); }));
  return actual;
}

/// Tries each pair of transposes, with the other settings drawn from the sizes.
template <class T>
void check_sizes(std::size_t m, std::size_t n, std::size_t k) {
  for (std::uint64_t form = 0; form < 4; ++form) {
    const lockstep::Random random = lockstep::Random(m).fork(n).fork(k).fork(form);
    checked_product<T>({m, n, k, form / 2 == 1, form % 2 == 1, random.below(2, 0) == 1,
                        random.below(2, 1) == 1, random.below(4, 2)});
  }
}

TEMPLATE_TEST_CASE("a product is Eigen's for every shape of tile", "", float, double) {
  constexpr std::size_t step = 64 / sizeof(TestType);
  for (const std::size_t m : {1, 2, 5, 6, 7, 13}) {
    for (std::size_t n = step / 2; n <= 5 * step; n += step / 2) {
      check_sizes<TestType>(m, n - 1, step + 1);
      check_sizes<TestType>(m, n, m % 2 == 0 ? 2 * step : 3);
    }
  }
}

TEMPLATE_TEST_CASE("a product may have sizes of 0 and 1", "", float, double) {
  for (const std::size_t m : {0, 1, 9}) {
    for (const std::size_t n : {0, 1, 37}) {
      for (const std::size_t k : {0, 1, 22}) {
        check_sizes<TestType>(m, n, k);
      }
    }
  }
}

TEMPLATE_TEST_CASE("a product is Eigen's around the edges of its blocks", "", float, double) {
  using Blocks = Blocking<TestType>;
  constexpr std::size_t depth = Blocks::most_depth;
  constexpr std::size_t columns = Blocks::most_bytes / sizeof(TestType) / depth;
  for (const std::size_t past : {1, 2}) {
    check_sizes<TestType>(Blocks::most_rows - 1 + past, 5, 9);
    check_sizes<TestType>(7, 19, depth - 1 + past);
    checked_product<TestType>({2, columns - 1 + past, depth, past == 1});
  }
  checked_product<TestType>({7, 2 * columns + 3, depth + 5, false, true, true, true});
  checked_product<TestType>({7, depth + 19, 2 * depth + 5, true});
}

TEMPLATE_TEST_CASE("a product's bits do not depend on addresses or strides", "", float, double) {
  for (const std::size_t m : {1, 14}) {
    for (const bool transposed : {false, true}) {
      ProductCase test{.m = m, .n = 45, .k = 70, .b_transposed = transposed, .biased = true};
      const std::vector<TestType> aligned = checked_product<TestType>(test);
      for (test.gap = 1; test.gap < 8; ++test.gap) {
        CHECK(checked_product<TestType>(test) == aligned);
      }
    }
  }
}

TEMPLATE_TEST_CASE("a row has the same bits alone as among others", "", float, double) {
  for (const bool transposed : {false, true}) {
    for (const auto& [n, k] : {std::pair{3U, 5U}, {45U, 70U}, {33U, 801U}, {4100U, 17U}}) {
      ProductCase test{1, n, k, false, transposed, n % 2 == 1, k != 70};
      const std::vector<TestType> alone = checked_product<TestType>(test);
      test.m = 2;
      const std::vector<TestType> both = checked_product<TestType>(test);
      CHECK(std::equal(alone.begin(), alone.end(), both.begin()));
    }
  }
}

TEST_CASE("a product's bits do not depend on the threads") {
  const std::vector<float> values = noise<float>(std::size_t{400} * 210, 1);
  for (const std::size_t m : {1, 7, 37, 200}) {
    for (int form = 0; form < 4; ++form) {
      const Factor<float> a{values.data(), form / 2 == 1 ? m : 400, form / 2 == 1};
      const Factor<float> b{values.data(), form % 2 == 1 ? 400U : 210U, form % 2 == 1};
      CHECK(same_at_any_threads([&] {
        std::vector<float> c(m * 210, 1);
        gemm<float>({m, 210, 400, a, b, {c.data(), 210}, true, values.data(), 0.3F});
        return c;
      }));
    }
  }
}

TEST_CASE("a product takes the working space that it says") {
  const Override threads(context().threads, std::size_t{1});
  for (const bool transposed : {false, true}) {
    const auto product = [&] { checked_product<float>({50, 70, 500, transposed}); };
    CHECK(peak_bytes(product) == gemm_scratch_bytes<float>(50, 70, 500, transposed));
  }
  CHECK(gemm_scratch_bytes<double>(1'000'000, 1'000'000, 1'000'000, true) < 8'000'000);
}

TEMPLATE_TEST_CASE("column sums overwrite or accumulate", "", float, double) {
  using T = TestType;
  for (const std::size_t rows : {0, 3, 4, 11}) {
    const Gapped<T> matrix(rows, 21, false, 2, 1);
    for (const bool accumulate : {false, true}) {
      std::vector<T> sums(21, 10);
      column_sums<T>(rows, 21, {matrix.view.data, matrix.view.stride}, {sums.data(), accumulate});
      std::vector<double> expected(21, accumulate ? 10 : 0);
      for (std::size_t index = 0; index < rows * 21; ++index) {
        expected[index / rows] += matrix.dense.data()[index];
      }
      CHECK(distance(sums, expected) <= tolerance<T>);
    }
  }
}

}  // namespace
}  // namespace kernel_tests
