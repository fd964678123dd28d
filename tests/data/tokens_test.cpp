#include "lockstep/data/tokens.hpp"

#include <cmath>
#include <filesystem>
#include <fstream>
#include <thread>

#include "data/samples.hpp"
#include "lockstep/data/token_file.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace tokens_test {

using lockstep::map_token_file;
using lockstep::Tokens;
using namespace samples;

TEST_CASE("tokens are held at the narrowest width that fits") {
  for (const auto& [largest, width] : {std::pair{255, 1U}, {256, 2U}, {65535, 2U}, {65536, 4U}}) {
    const Ids ids{0, largest, 7};
    CHECK(Tokens(ids).resident_bytes() == ids.size() * width);
    CHECK(Tokens(ids).to_vector() == ids);
  }
  CHECK(Tokens::from_bytes("a\xFF").to_vector() == Ids{97, 255});
  CHECK(Tokens().to_vector().empty());
  CHECK_THROWS_WITH(Tokens(Ids{1, -1}), contains("token -1 at position 1"));
}

TEST_CASE("a slice counts from its own start and stays within its bounds") {
  const Tokens part = counting(100).slice({10, 20}).slice({2, 5});
  CHECK(part.to_vector() == Ids{12, 13, 14});
  Ids two(2);
  CHECK_THROWS_WITH(part.copy(2, two), contains("tokens 2 to 4 of counting, which has 3"));
  CHECK_THROWS_WITH(part.slice({2, 1}), contains("tokens 2 to 1"));
}

TEST_CASE("the held-out part is the end of the stream") {
  CHECK(counting(25).split(0.1).held_out.to_vector() == Ids{22, 23, 24});
  CHECK(counting(25).split(0.1).train.size() == 22);
  CHECK(counting(100).split(0.07).held_out.size() == 7);
  CHECK(counting(25).split(0).held_out.empty());
  for (const double fraction : {-0.5, 1.0, std::nan("")}) {
    CHECK_THROWS_WITH(counting(25).split(fraction), contains("held-out fraction"));
  }
}

TEST_CASE("a fingerprint follows the ids, not their width or file") {
  const TempFolder folder;
  const std::uint64_t expected = Tokens::from_bytes("abc").fingerprint();
  const std::string wide = llmc_header(20240801, 7, 3) + little_endian({97, 98, 99}, 4);
  CHECK(map_token_file(folder.write("wide", wide)).fingerprint() == expected);
  CHECK(counting(200).slice({97, 100}).fingerprint() == expected);
  for (const char* other : {"abd", "acb", "bbc", "ab", "abcc"}) {
    CHECK(Tokens::from_bytes(other).fingerprint() != expected);
  }
  CHECK(Tokens(Ids{0}).fingerprint() != Tokens(Ids{0, 0}).fingerprint());
}

TEST_CASE("token files of llm.c and nanoGPT are read, and llm.c's are written") {
  const TempFolder folder;
  const std::string bare = little_endian({1, 65535, 258}, 2);
  const std::string narrow = llmc_header(20240520, 1, 3) + bare;
  const std::string wide = llmc_header(20240801, 7, 2) + little_endian({65536, 2}, 4);
  CHECK(map_token_file(folder.write("bare", bare)).to_vector() == Ids{1, 65535, 258});
  CHECK(map_token_file(folder.write("narrow", narrow)).to_vector() == Ids{1, 65535, 258});
  CHECK(map_token_file(folder.write("wide", wide)).to_vector() == Ids{65536, 2});
  CHECK(map_token_file(folder / "wide").resident_bytes() == 0);

  lockstep::write_token_file(folder / "out", Tokens(Ids{1, 65535, 258}));
  CHECK(file_bytes(folder / "out") == narrow);
  lockstep::write_token_file(folder / "out", Tokens(Ids{65536, 2}));
  CHECK(file_bytes(folder / "out") == wide);
}

TEST_CASE("a token file may hold more than 2^32 tokens") {
  const TempFolder folder;
  const std::size_t count = (std::size_t{1} << 32U) + 5;
  const std::string header = GENERATE(std::string(), llmc_header(20240520, 1, 5));
  const auto path = folder.write("huge", header);
  std::filesystem::resize_file(path, header.size() + 2 * (count - 2));  // Sparse: it takes no disk.
  std::ofstream(path, std::ios::binary | std::ios::app) << little_endian({300, 400}, 2);

  const Tokens tokens = map_token_file(path);
  REQUIRE(tokens.size() == count);
  CHECK(tokens.slice({count - 3, count}).to_vector() == Ids{0, 300, 400});
  CHECK_THROWS_WITH(tokens.slice({count - 9, count}).limited_to(400),
                    contains("huge has token 400 at position 4294967300"));
}

TEST_CASE("the fingerprint of a long stream covers every token") {
  const TempFolder folder;
  constexpr std::size_t count = (std::size_t{1} << 26U) + 3;
  const auto edited_at = [&](std::size_t position) {
    const auto path = folder.write("long", "");
    std::filesystem::resize_file(path, 2 * count);
    std::fstream(path, std::ios::binary | std::ios::in | std::ios::out)
        .seekp(static_cast<std::streamoff>(2 * position))
        .put('\1')
        .flush();
    return map_token_file(path).fingerprint();
  };
  CHECK(edited_at(20'000) != edited_at(20'001));  // No sample of the stream has these.
}

TEST_CASE("the hash of a piece depends on each of its tokens") {
  Ids ids(19);
  const std::uint64_t unedited = lockstep::detail::hash_ids(ids);
  for (std::int32_t& id : ids) {
    id = 1;
    CHECK(lockstep::detail::hash_ids(ids) != unedited);
    id = 0;
  }
}

TEST_CASE("a damaged token file is refused with its name and the cause") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "0 tokens"},
      {llmc_header(20240520, 1, 0), "0 tokens"},
      {"abc", "cannot fill 3 bytes"},
      {llmc_header(20240520, 1, 1).substr(0, 100), "but it has 100"},
      {llmc_header(20240520, 1, 3) + "abcd", "promises 3 tokens of 2 bytes, but 4 bytes"},
      {llmc_header(20240801, 7, 1) + "abcde", "but 5 bytes"},
      {llmc_header(20240520, 7, 1) + "ab", "version 7"},
      {llmc_header(20240326, 3, 1) + "ab", "magic number 20240326"},
      {repeated(little_endian({464, 3290}, 8), 100), "32 or 64 bits"},
      {"PK\x03\x04zz", "zip archive"},
  };
  const TempFolder folder;
  for (const auto& [bytes, cause] : cases) {
    CHECK_THROWS_WITH(map_token_file(folder.write("bad.bin", bytes)),
                      contains("bad.bin") && contains(cause));
  }
}

TEST_CASE("a token file that is cut while in use gives an error, not a signal") {
  const TempFolder folder;
  lockstep::write_token_file(folder / "data", counting(10'000));
  const Tokens tokens = map_token_file(folder / "data");
  std::filesystem::resize_file(folder / "data", 10);
  CHECK_THROWS_WITH(tokens.to_vector(), contains("changed from 21024 to 10 bytes"));
}

TEST_CASE("a token file that is rewritten in place gives an error, and one renamed over does not") {
  const TempFolder folder;
  const auto path = folder.write("data.bin", "aaaa");
  std::filesystem::last_write_time(
      path, std::filesystem::last_write_time(path) - std::chrono::seconds(1));
  const Tokens first = map_token_file(path);
  folder.write("data.bin", "bbbb");
  CHECK_THROWS_AS(first.to_vector(), lockstep::DataChanged);
  const Tokens second = map_token_file(path);
  std::filesystem::rename(folder.write("new.bin", "cccc"), path);
  CHECK(second.to_vector() == std::vector<std::int32_t>{0x6262, 0x6262});
}

TEST_CASE("threads read one mapped file at once") {
  const TempFolder folder;
  lockstep::write_token_file(folder / "data", counting(100'000));
  const Tokens tokens = map_token_file(folder / "data");
  std::vector<Ids> read(4);
  std::vector<std::thread> threads;
  threads.reserve(read.size());
  for (Ids& ids : read) {
    threads.emplace_back([&ids, tokens] { ids = tokens.to_vector(); });
  }
  for (std::thread& thread : threads) {
    thread.join();
  }
  CHECK((read == std::vector(4, counting(100'000).to_vector())));
}

}  // namespace tokens_test
