// Packed matrices and their products, against Eigen.

#include <algorithm>

#include "kernels/eigen_reference.hpp"
#include "lockstep/kernels/packed.hpp"

namespace lockstep::testing::eigen_kernels {

using Floats = Eigen::Array<float, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

struct Packed {
  detail::Packing packing;
  std::vector<std::uint8_t> bytes;
  Floats unpacked;
  Eigen::ArrayXf scales;  ///< Of q8 and q4, by row.

  Packed(BaseType type, const Floats& values)
      : packing{type, static_cast<std::size_t>(values.rows()),
                static_cast<std::size_t>(values.cols())},
        bytes(packing.rows * packing.row_bytes()),
        unpacked(values.rows(), values.cols()),
        scales(values.abs().rowwise().maxCoeff() / 127) {
    detail::pack_rows(packing, packing.rows, values.data(), bytes.data());
    for (Index row = 0; row < values.rows(); ++row) {
      detail::unpack_row({packing, bytes.data()}, row, &unpacked(row, 0));
    }
  }

  Array in_units(const Floats& values) const { return (values.colwise() / scales).cast<double>(); }
};

TEST_CASE("q8 and q4 keep the level that Eigen finds nearest to each value", "[eigen]") {
  const Index columns = GENERATE(1, 33, 131);
  CAPTURE(columns);
  const Floats values = drawn(5, columns, 1).cast<float>();
  const Packed q8(BaseType::q8, values);
  const Array units = q8.in_units(values);
  CHECK((q8.in_units(q8.unpacked) - units.round()).abs().maxCoeff() < 1e-4);

  const Packed q4(BaseType::q4, values);
  Array nearest = units;
  for (Index row = 0; row < units.rows(); ++row) {
    for (Index column = 0; column < columns; ++column) {
      const std::uint8_t table = q4.bytes[row * q4.packing.row_bytes() + 4 + column / 32];
      using Bytes = Eigen::Array<std::uint8_t, 16, 1>;
      const Eigen::ArrayXd levels =
          Bytes::Map(detail::level_tables.bytes[table]).cast<double>() - 128;
      Index best = 0;
      (levels - units(row, column)).abs().minCoeff(&best);
      nearest(row, column) = levels(best);
    }
  }
  CHECK((q4.in_units(q4.unpacked) - nearest).abs().maxCoeff() < 1e-4);
  // Sixteen even levels would be off by a sixteenth, and these are closer together near zero.
  CHECK((nearest - units).matrix().norm() < 0.1 * units.matrix().norm());
}

/// `x` as an integer product sees it. Each 64 values of a row share a scale. Of each eight, values
/// 0, 1, 4 and 5 form a group, and so do the rest. The scale brings the sum of a group's positive
/// values, and that of its negative ones, within 126.
Array as_coded(const Floats& x) {
  Array coded(x.rows(), x.cols());
  for (Index row = 0; row < x.rows(); ++row) {
    for (Index first = 0; first < x.cols(); first += 64) {
      const Index count = std::min<Index>(64, x.cols() - first);
      Floats block = Floats::Zero(1, 64);
      block.leftCols(count) = x.block(row, first, 1, count);
      float reach = 0;
      for (Index start = 0; start < 64; start += start % 8 == 0 ? 2 : 6) {
        const Eigen::Array4f group{block(start), block(start + 1), block(start + 4),
                                   block(start + 5)};
        reach = std::max({reach, group.max(0).sum(), -group.min(0).sum()});
      }
      const Array codes = (block.cast<double>() * static_cast<double>(126 / reach)).rint();
      coded.block(row, first, 1, count) = codes.leftCols(count) * (reach / 126.0);
    }
  }
  return coded;
}

TEST_CASE("a product with a packed matrix agrees with Eigen, in both directions", "[eigen]") {
  const BaseType type = GENERATE(BaseType::bf16, BaseType::q8, BaseType::q4);
  const Index rows = GENERATE(1, 7);
  const bool transposed = GENERATE(true, false);
  CAPTURE(name_of(type), rows, transposed);
  const Floats values = drawn(67, 131, 1, 0.25).cast<float>();
  const Packed b(type, values);
  const Floats a = drawn(rows, transposed ? 131 : 67, 2).cast<float>();
  const Array before = drawn(rows, transposed ? 67 : 131, 3);
  const Array bias = drawn(1, before.cols(), 4);

  Array left = a.cast<double>();
  Array right = b.unpacked.cast<double>();
  if (type == BaseType::bf16) {
    right = values.cast<BFloat16>().cast<float>().cast<double>();
  } else if (transposed) {
    left = as_coded(a);
  } else {  // The sums run down the rows, so the rows' scales go into the other factor.
    left = as_coded(a.rowwise() * b.scales.transpose());
    right = b.in_units(b.unpacked).round();
  }
  const Array expected = before + bias.replicate(rows, 1) +
                         0.5 * product(left, transposed ? Array(right.transpose()) : right);

  const Tensor c = tensor_of(before, DType::float32);
  const Tensor shift = tensor_of(bias, DType::float32);
  const auto depth = static_cast<std::size_t>(a.cols());
  detail::packed_gemm(
      {{.m = c.size(0),
        .n = c.size(1),
        .k = depth,
        .a = {a.data(), depth},
        .b = {reinterpret_cast<const float*>(b.bytes.data()), b.packing.row_words(), transposed},
        .c = {detail::write<float>(c), c.size(1)},
        .accumulate = true,
        .bias = detail::read<float>(shift),
        .scale = 0.5F},
       b.packing});
  CHECK(roundings(c, expected) < few_roundings);
}

}  // namespace lockstep::testing::eigen_kernels
