// Products whose factors are both rounded to integers, against Eigen's in float64.

#include "lockstep/kernels/integer_gemm.hpp"
#include "lockstep/core/eigen.hpp"
#include "lockstep/kernels/packed.hpp"

#include "kernels/arrays.hpp"
#include "support/catch.hpp"

namespace kernel_tests::integer_products {
namespace {

using namespace lockstep::detail;
using lockstep::Matmul;
using Floats = std::vector<float>;
using ByRows = Eigen::Matrix<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

Eigen::MatrixXd matrix_of(const Floats& values, std::size_t rows, std::size_t columns,
                          bool transposed = false) {
  const auto down = static_cast<Eigen::Index>(rows);
  const auto across = static_cast<Eigen::Index>(columns);
  if (transposed) {
    return Eigen::MatrixXf::Map(values.data(), down, across).cast<double>();
  }
  return ByRows::Map(values.data(), down, across).cast<double>();
}

struct Case {
  Matmul matmul;
  std::size_t m;
  std::size_t n;
  std::size_t k;
  bool a_transposed = false;
  bool b_transposed = false;
  Floats a = noise<float>(m * k, 1);
  Floats b = noise<float>(k * n, 2);

  MixedProduct into(Floats& c) const {
    return {.product = {.m = m,
                        .n = n,
                        .k = k,
                        .a = {a.data(), a_transposed ? m : k, a_transposed},
                        .b = {b.data(), b_transposed ? k : n, b_transposed},
                        .c = {c.data(), n}},
            .matmul = matmul};
  }

  Floats result() const {
    Floats c(m * n, not_a_number<float>);
    integer_gemm(into(c));
    return c;
  }

  Eigen::MatrixXd exact() const {
    return matrix_of(a, m, k, a_transposed).lazyProduct(matrix_of(b, k, n, b_transposed));
  }

  double error() const { return (matrix_of(result(), m, n) - exact()).norm() / exact().norm(); }

  /// Rounding to steps of 1 leaves an error of 0.29. A typical value of each factor is at least
  /// 46000 / sqrt(384) steps in int16, and about 30 in int8. This allows for twice that.
  double most_error() const {
    return 2 * std::sqrt(2) * 0.29 / (matmul == Matmul::int16 ? 2340 : 30);
  }
};

std::vector<Case> cases(Matmul matmul) {
  std::vector<Case> all;
  for (const bool a_transposed : {false, true}) {
    for (const bool b_transposed : {false, true}) {
      for (const auto& [m, n, k] : std::initializer_list<std::array<std::size_t, 3>>{
               {1, 67, 1}, {1, 130, 70}, {5, 17, 1601}, {517, 9, 35}, {22, 137, 128}}) {
        all.push_back({matmul, m, n, k, a_transposed, b_transposed});
      }
    }
  }
  return all;
}

TEST_CASE("a rounded product is near the exact one, with the same bits on any threads and CPU") {
  for (const Case& shape : cases(GENERATE(Matmul::int16, Matmul::int8))) {
    CAPTURE(name_of(shape.matmul), shape.m, shape.n, shape.k, shape.a_transposed,
            shape.b_transposed);
    CHECK(shape.error() < shape.most_error());
    CHECK(same_at_any_threads([&] { return shape.result(); }));
    for (const CpuLevel& level : cpu_levels) {
      if (cpu_runs(level)) {
        CAPTURE(level.name);
        Floats c(shape.m * shape.n);
        Floats scratch(IntegerBlocking(shape.into(c), shape.m).scratch_size(), not_a_number<float>);
        kernels_of<float>(level.set).multiply_integers(shape.into(c), {0, shape.m}, {0, shape.n},
                                                       level.dots, scratch.data());
        CHECK(same_bytes(c, shape.result()));
      }
    }
  }
}

TEST_CASE("a rounded product is scaled, and added to its bias and to what was there") {
  const Case shape{GENERATE(Matmul::int16, Matmul::int8), 6, 19, GENERATE(0U, 900U)};
  const Floats before = noise<float>(shape.m * shape.n, 3);
  const Floats bias = noise<float>(shape.n, 4);
  Floats c = before;
  MixedProduct mixed = shape.into(c);
  mixed.product.accumulate = true;
  mixed.product.bias = bias.data();
  mixed.product.scale = -0.25F;
  integer_gemm(mixed);
  Floats expected = shape.result();
  for (std::size_t index = 0; index < c.size(); ++index) {
    expected[index] = before[index] + bias[index % shape.n] - expected[index] / 4;
  }
  CHECK(distance(c, expected) < tolerance<float>);
}

TEST_CASE("a row of a rounded product has the same bits alone as among much larger ones") {
  Case all{GENERATE(Matmul::int16, Matmul::int8), 11, 70, 801, false, true};
  for (std::size_t index = 0; index < all.a.size(); ++index) {
    all.a[index] *= index / all.k % 2 == 0 ? 1e6F : 1e-6F;
  }
  const Floats together = all.result();
  Case one{all.matmul, 1, all.n, all.k, false, true};
  for (std::size_t row = 0; row < all.m; ++row) {
    std::copy_n(&all.a[row * all.k], all.k, one.a.begin());
    CHECK(same_bytes(one.result(), Floats(&together[row * all.n], &together[row * all.n] + all.n)));
  }
}

TEST_CASE("the dot product of a line with itself, the largest there is, does not overflow") {
  const Matmul matmul = GENERATE(Matmul::int16, Matmul::int8);
  // The squares of the first and the last do not fit a float.
  const float size = GENERATE(1e-25F, -1.0F, 1e25F);
  const std::size_t k = GENERATE(2, 64, 384);
  Case square{matmul, 8, 8, k, false, true};
  square.b = noise<float>(8 * k, 5);
  for (std::size_t index = 0; index < k; ++index) {
    // Equal values, and one outlier. int8's rotation turns each into the other.
    square.b[index] = 1;
    square.b[k + index] = index % 64 == 0 ? 1 : 0;
    square.b[2 * k + index] = index % 64 < 2 ? 1 : 0;
    square.b[3 * k + index] = index % 64 == 0 || index % 64 == 2 ? 1 : 0;
    square.b[4 * k + index] = index % 4 == 0 ? 1 : 0;
  }
  std::transform(square.b.begin(), square.b.end(), square.a.begin(),
                 [&](float value) { return value * size; });
  CAPTURE(name_of(matmul), size, k);
  const Eigen::ArrayXd ratios =
      matrix_of(square.result(), 8, 8).diagonal().array() / square.exact().diagonal().array();
  CHECK(((ratios - 1).abs() < (matmul == Matmul::int16 ? 1e-3 : 0.05)).all());
}

TEST_CASE("what is not finite spoils its own row or column of a rounded product, and no other") {
  Case shape{GENERATE(Matmul::int16, Matmul::int8), 2, 2, 70, false, true};
  shape.a[69] = shape.b[3] = GENERATE(not_a_number<float>, infinity<float>);
  const Floats c = shape.result();
  CHECK((std::isnan(c[0]) && std::isnan(c[1]) && std::isnan(c[2]) && std::isfinite(c[3])));
}

TEST_CASE("weights in bf16 are rounded as the same values in float32 are") {
  Case shape{GENERATE(Matmul::int16, Matmul::int8), 5, 71, 131, false, GENERATE(false, true)};
  const std::size_t rows = shape.b_transposed ? shape.n : shape.k;
  const Packing packing{lockstep::BaseType::bf16, rows, shape.b.size() / rows};
  Floats words(rows * packing.row_words());
  auto* const bytes = reinterpret_cast<std::uint8_t*>(words.data());
  pack_rows(packing, rows, shape.b.data(), bytes);
  for (std::size_t row = 0; row < rows; ++row) {
    unpack_row({packing, bytes}, row, &shape.b[row * packing.columns]);
  }
  Floats c(shape.m * shape.n);
  MixedProduct mixed = shape.into(c);
  mixed.product.b = {words.data(), packing.row_words(), shape.b_transposed};
  mixed.packing = packing;
  packed_gemm(mixed);
  CHECK(same_bytes(c, shape.result()));
}

}  // namespace
}  // namespace kernel_tests::integer_products
