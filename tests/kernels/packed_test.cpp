// Packed matrices and their products, against the float32 product.

#include "lockstep/kernels/packed.hpp"
#include "lockstep/kernels/gemm.hpp"

#include "kernels/arrays.hpp"
#include "support/catch.hpp"

namespace kernel_tests::packed {
namespace {

using namespace lockstep::detail;
using lockstep::BaseType;
using Floats = std::vector<float>;

struct Weights {
  Packing packing;
  std::vector<std::uint8_t> bytes;

  Weights(Packing shape, const Floats& values)
      : packing(shape), bytes(shape.rows * shape.row_bytes()) {
    pack_rows(packing, packing.rows, values.data(), bytes.data());
  }

  PackedMatrix matrix() const { return {packing, bytes.data()}; }

  Floats values() const {
    Floats all(packing.rows * packing.columns);
    for (std::size_t row = 0; row < packing.rows; ++row) {
      unpack_row(matrix(), row, all.data() + row * packing.columns);
    }
    return all;
  }
};

struct Case {
  std::size_t m;
  std::size_t n;
  std::size_t k;
  bool transposed;

  Packing packing(BaseType type) const { return {type, transposed ? n : k, transposed ? k : n}; }

  /// Half of a times b, plus a bias and what c held.
  MixedProduct product(const Floats& a, const Weights& b, const Floats& bias, Floats& c) const {
    const Factor<float> words{reinterpret_cast<const float*>(b.bytes.data()), b.packing.row_words(),
                              transposed};
    return {{m, n, k, {a.data(), k}, words, {c.data(), n}, true, bias.data(), 0.5F}, b.packing};
  }

  Floats packed(const Floats& a, const Weights& b) const {
    Floats c = noise<float>(m * n, 3);
    packed_gemm(product(a, b, noise<float>(n, 4), c));
    return c;
  }

  Floats plain(const Floats& a, const Floats& b) const {
    Floats c = noise<float>(m * n, 3);
    const Floats bias = noise<float>(n, 4);
    const Factor<float> right{b.data(), transposed ? k : n, transposed};
    gemm<float>({m, n, k, {a.data(), k}, right, {c.data(), n}, true, bias.data(), 0.5F});
    return c;
  }
};

std::vector<Case> cases() {
  std::vector<Case> all;
  for (const bool transposed : {true, false}) {
    all.insert(all.end(), {{1, 1, 1, transposed},
                           {1, 301, 530, transposed},
                           {3, 7, 33, transposed},
                           {9, 65, 1101, transposed},
                           {38, 201, 128, transposed}});
  }
  return all;
}

/// The root of the squared error over that of the squares.
double relative_error(const Floats& actual, const Floats& expected) {
  double error = 0;
  double size = 0;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    error += std::pow(actual[index] - expected[index], 2);
    size += std::pow(expected[index], 2);
  }
  return std::sqrt(error / size);
}

TEST_CASE("a row of q8 is its largest value over 127, times whole numbers") {
  const Weights weights({BaseType::q8, 2, 3}, {254, -3.1F, 0.9F, 0, 0, 0});
  CHECK(weights.values() == Floats{254, -4, 0, 0, 0, 0});
  CHECK(weights.packing.row_bytes() == 4 + 64);
  CHECK(Packing{BaseType::q4, 1, 4096}.row_bytes() == 4 + 128 + 2048);
}

TEST_CASE("q4 keeps normal weights within 9%, also beside a much larger one") {
  const lockstep::Random random(5);
  Floats values(4096);
  for (std::size_t index = 0; index < values.size(); ++index) {
    values[index] = -6;
    for (std::size_t term = 0; term < 12; ++term) {
      values[index] += static_cast<float>(random.uniform(12 * index + term));
    }
  }
  // The best 16 levels for a whole normal distribution leave 9.7%.
  CHECK(relative_error(Weights({BaseType::q4, 4, 1024}, values).values(), values) < 0.09);
  values[0] = 16;
  CHECK(relative_error(Weights({BaseType::q4, 1, 4096}, values).values(), values) < 0.09);
}

TEST_CASE("a product with bf16 has the bits of one with the same values in float32") {
  for (const Case& shape : cases()) {
    CAPTURE(shape.m, shape.n, shape.k, shape.transposed);
    const Floats a = noise<float>(shape.m * shape.k, 1);
    const Weights b(shape.packing(BaseType::bf16), noise<float>(shape.n * shape.k, 2));
    CHECK(same_bytes(shape.packed(a, b), shape.plain(a, b.values())));
  }
}

TEST_CASE("integer products are near the float32 product, with the same bits on any threads") {
  for (const BaseType type : {BaseType::q8, BaseType::q4}) {
    for (const Case& shape : cases()) {
      CAPTURE(type, shape.m, shape.n, shape.k, shape.transposed);
      const Floats a = noise<float>(shape.m * shape.k, 1);
      const Weights b(shape.packing(type), noise<float>(shape.n * shape.k, 2));
      CHECK(relative_error(shape.packed(a, b), shape.plain(a, b.values())) < 0.01);
      CHECK(same_at_any_threads([&] { return shape.packed(a, b); }));
    }
  }
}

TEST_CASE("the largest codes do not saturate") {
  for (const std::size_t m : {1, 5}) {
    for (const float second : {1.0F, -1.0F, 0.0F}) {
      const Case shape{m, 2, 128, true};
      Floats a(m * 128, 1);
      Floats values(256, 127);
      for (std::size_t index = 1; index < a.size(); index += 2) {
        a[index] = second;
        values[index % 128] = second < 0 ? -127 : 127;
      }
      const Weights b(shape.packing(BaseType::q8), values);
      // Four equal activations are 31.5 steps each, which rounds to 32.
      CHECK(distance(shape.packed(a, b), shape.plain(a, values)) < (second > 0 ? 0.016 : 1e-4));
    }
  }
}

TEST_CASE("what is not finite spoils its own row or column of an integer product, and no other") {
  for (const float bad : {not_a_number<float>, infinity<float>}) {
    const Case shape{2, 2, 70, true};
    Floats a(140, 1);
    Floats values(140, 1);
    a[69] = values[3] = bad;
    const Floats c = shape.packed(a, Weights(shape.packing(BaseType::q4), values));
    CHECK((std::isnan(c[0]) && std::isnan(c[1]) && std::isnan(c[2]) && std::isfinite(c[3])));
  }
}

/// The packed bytes, the values that they stand for, and a product, from the kernels of one level.
Floats results_of(const CpuLevel& level, const Case& shape, BaseType type) {
  const Kernels<float> table = kernels_of<float>(level.set);
  const Floats a = noise<float>(shape.m * shape.k, 1);
  const Floats bias = noise<float>(shape.n, 4);
  Floats values = noise<float>(shape.n * shape.k, 2);
  Weights b(shape.packing(type), values);
  for (std::size_t row = 0; row < b.packing.rows; ++row) {
    float* const line = values.data() + row * b.packing.columns;
    table.encode_row(b.packing, line, b.bytes.data() + row * b.packing.row_bytes());
    table.decode_row(b.matrix(), row, line);
  }
  Floats c(shape.m * shape.n);
  const MixedProduct product = shape.product(a, b, bias, c);
  Floats scratch(IntegerBlocking(product, shape.m).scratch_size());
  table.multiply_integers(product, {0, shape.m}, {0, shape.n}, level.dots, scratch.data());
  if (shape.transposed) {
    const Floats together = c;
    std::fill_n(c.begin(), shape.n, 0.0F);
    table.multiply_coded_row(product, {0, shape.n}, scratch.data());
    CHECK(same_bytes(c, together));
  }
  c.insert(c.end(), values.begin(), values.end());
  c.insert(c.end(), b.bytes.begin(), b.bytes.end());
  return c;
}

TEST_CASE("every instruction set packs and multiplies to the same bits, also for one row") {
  for (const BaseType type : {BaseType::q8, BaseType::q4}) {
    for (const Case& shape :
         {Case{5, 70, 131, true}, Case{5, 70, 131, false}, Case{3, 21, 1601, true}}) {
      const Floats expected = results_of(cpu_levels.front(), shape, type);
      for (const CpuLevel& level : cpu_levels) {
        CAPTURE(type, level.name, shape.transposed);
        CHECK((!cpu_runs(level) || same_bytes(results_of(level, shape, type), expected)));
      }
    }
  }
}

}  // namespace
}  // namespace kernel_tests::packed
