#include "lockstep/data/idx.hpp"

#include "support/catch.hpp"

namespace idx_test {

using Bytes = std::vector<std::uint8_t>;

TEST_CASE("an IDX file gives its big-endian shape and its values") {
  Bytes bytes{0, 0, 8, 2, 0, 0, 1, 2, 0, 0, 0, 3};
  bytes.resize(12 + 258 * 3, 9);
  const lockstep::IdxArray array = lockstep::parse_idx(bytes, "images");
  CHECK(array.shape == std::vector<std::size_t>{258, 3});
  CHECK(Bytes(array.values.begin(), array.values.end()) == Bytes(774, 9));
}

TEST_CASE("a damaged IDX file is refused with its name and the cause") {
  Bytes vast{0, 0, 8, 3};
  vast.resize(16, 255);
  const std::vector<std::pair<Bytes, std::string>> cases{
      {{0, 0}, "it has 2 bytes"},
      {{0x1F, 0x8B, 8, 0}, "gzip"},
      {{1, 0, 8, 0}, "not an IDX file"},
      {{0, 0, 0x0D, 0}, "type 0x0D"},
      {{0, 0, 8, 1, 0}, "header takes 8 bytes"},
      {{0, 0, 8, 1, 0, 0, 0, 2, 7}, "promises 2 values, but 1"},
      {vast, "overflows"},
  };
  for (const auto& [bytes, cause] : cases) {
    CHECK_THROWS_WITH(lockstep::parse_idx(bytes, "labels"), contains("labels") && contains(cause));
  }
}

}  // namespace idx_test
