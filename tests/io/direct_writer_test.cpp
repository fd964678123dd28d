#include "lockstep/io/direct_writer.hpp"

#include <cstring>
#include <random>
#include <vector>

#include "io/runs.hpp"

namespace direct_writer_test {

using namespace lockstep::testing;
using lockstep::detail::DirectWriter;
using lockstep::detail::File;

constexpr std::size_t mebibyte = std::size_t{1} << 20U;

TEST_CASE("a large file is whole however it is cut, and whether or not the disk keeps up") {
  const TempFolder folder;
  std::mt19937_64 random(1);
  std::vector<std::uint64_t> words((DirectWriter::cached_bytes + 3 * mebibyte) / 8);
  std::generate(words.begin(), words.end(), std::ref(random));
  for (const std::size_t fewer : {std::size_t{0}, std::size_t{77}, 3 * mebibyte}) {
    for (const double grace : {1e9, -1e9}) {
      const std::span bytes = std::as_bytes(std::span(words)).subspan(fewer);
      DirectWriter writer(File(folder / "file", O_WRONLY | O_CREAT | O_TRUNC), {.grace = grace});
      for (std::span left = bytes; !left.empty();) {
        const std::size_t size = std::min<std::size_t>(left.size(), random() % (2 * mebibyte));
        writer.append(left.first(size));
        left = left.subspan(size);
      }
      writer.finish();
      const File file(folder / "file", O_RDONLY);
      std::vector<std::byte> found(file.size());
      file.read(0, found);
      REQUIRE(found.size() == bytes.size());
      CHECK(std::memcmp(found.data(), bytes.data(), bytes.size()) == 0);
    }
  }
}

}  // namespace direct_writer_test
