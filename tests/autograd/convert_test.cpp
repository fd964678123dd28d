#include <cmath>
#include <cstdint>
#include <cstring>
#include <numeric>
#include <vector>

#include "lockstep/kernels/convert.hpp"

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

std::vector<std::uint16_t> every_pattern() {
  std::vector<std::uint16_t> patterns(65536);
  std::iota(patterns.begin(), patterns.end(), 0);
  return patterns;
}

bool same_float(float left, float right) {
  return std::isnan(left) ? std::isnan(right)
                          : left == right && std::signbit(left) == std::signbit(right);
}

TEMPLATE_TEST_CASE("every 16-bit pattern widens as Eigen's scalar conversion does", "", BFloat16,
                   Float16) {
  const std::vector<std::uint16_t> patterns = every_pattern();
  std::vector<float> wide(patterns.size());
  detail::convert(patterns.data(), dtype_of<TestType>, wide.data(), DType::float32, wide.size());
  std::size_t wrong = 0;
  for (const std::uint16_t pattern : patterns) {
    wrong +=
        !same_float(wide[pattern], static_cast<float>(Eigen::numext::bit_cast<TestType>(pattern)));
  }
  CHECK(wrong == 0);
}

TEMPLATE_TEST_CASE("narrowing rounds as Eigen does, at and around every tie", "", BFloat16,
                   Float16) {
  std::vector<float> wide;
  for (const std::uint32_t high : every_pattern()) {
    for (const std::uint32_t low : {0x0000U, 0x1000U, 0x3000U, 0x4000U, 0x8000U, 0xf000U}) {
      for (const std::uint32_t nudge : {0U, 1U, ~0U}) {
        wide.push_back(Eigen::numext::bit_cast<float>((high << 16U) + low + nudge));
      }
    }
  }
  std::vector<TestType> narrow(wide.size());
  detail::convert(wide.data(), DType::float32, narrow.data(), dtype_of<TestType>, wide.size());
  std::size_t wrong = 0;
  for (std::size_t index = 0; index < wide.size(); ++index) {
    wrong +=
        !same_float(static_cast<float>(narrow[index]), static_cast<float>(TestType(wide[index])));
  }
  CHECK(wrong == 0);
}

TEST_CASE("values widen in place from the end of their buffer") {
  const DType from = GENERATE(DType::bfloat16, DType::float16);
  const DType to = GENERATE(DType::float32, DType::float64);
  for (std::size_t count = 0; count < 70; ++count) {
    Numbers values(count);
    std::iota(values.begin(), values.end(), -9.5);
    const Tensor buffer = Tensor::empty({count}, to);
    std::byte* const start = detail::Access::bytes(buffer);
    std::byte* const tail = start + count * (size_of(to) - 2);
    detail::convert(values.data(), DType::float64, tail, from, count);
    detail::convert(tail, from, start, to, count);
    CHECK(buffer.to_vector() == values);
  }
}

}  // namespace
}  // namespace lockstep::testing
