#include <cstdint>
#include <filesystem>
#include <numeric>
#include <string>
#include <vector>

#include "lockstep/core/random.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/io/safetensors/reader.hpp"
#include "lockstep/io/safetensors/writer.hpp"

#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace safetensors_test {

using lockstep::DType;
using lockstep::Range;
using lockstep::detail::SafetensorsReader;
using lockstep::detail::SafetensorsWriter;
using namespace std::string_literals;

std::string framed(const std::string& header, const std::string& data = "") {
  std::string length(8, '\0');
  length[0] = static_cast<char>(header.size() % 256);
  length[1] = static_cast<char>(header.size() / 256);
  return length + header + data;
}

std::string entry(const std::string& name, const std::string& dtype, const std::string& shape,
                  const std::string& offsets) {
  return lockstep::detail::concat('"', name, R"(":{"data_offsets":)", offsets, R"(,"dtype":")",
                                  dtype, R"(","shape":)", shape, "}");
}

std::string one_byte_file(const std::string& name, const std::string& byte) {
  return framed("{" + entry(name, "U8", "[1]", "[0,1]") + "}", byte);
}

template <class T>
std::vector<T> read(const SafetensorsReader& reader, const std::string& name, Range elements) {
  std::vector<T> values(elements.size());
  reader.read(name, elements, std::span{values});
  return values;
}

TEST_CASE("safetensors: each floating-point type is read from an unaligned, unordered file") {
  const TempFolder folder;
  const std::string header =
      " {" + entry("half", "F16", "[2]", "[1,5]") + "," + entry("mask", "BOOL", "[1]", "[0,1]") +
      "," + entry("brain", "BF16", "[1,2]", "[5,9]") + "," +
      entry("single", "F32", "[]", "[9,13]") + "," + entry("double", "F64", "[1]", "[13,21]") +
      "," + entry("empty", "F32", "[3,0]", "[13,13]") + R"(,"__metadata__":{"by":"hand"}} )";
  const std::string data =
      "\1"s + "\0\x3C\0\xC1"s + "\xC0\x3F\x80\xBE"s + "\0\0\x40\x40"s + "\0\0\0\0\0\0\xE0\x3F"s;
  const SafetensorsReader reader(folder.write("model.safetensors", framed(header, data)));

  CHECK(read<float>(reader, "half", {0, 2}) == std::vector{1.0F, -2.5F});
  CHECK(read<double>(reader, "brain", {0, 2}) == std::vector{1.5, -0.25});
  CHECK(read<float>(reader, "single", {0, 1}) == std::vector{3.0F});
  CHECK(static_cast<float>(read<lockstep::BFloat16>(reader, "double", {0, 1})[0]) == 0.5F);
  CHECK(read<double>(reader, "empty", {0, 0}).empty());
  CHECK(reader.at("brain").shape == std::vector<std::size_t>{1, 2});
  CHECK(reader.metadata().at("by") == "hand");
  CHECK(reader.tensors().size() == 6);
  CHECK(reader.find("absent") == nullptr);
  CHECK_THROWS_WITH(reader.at("absent"), contains("model.safetensors has no tensor absent"));
  CHECK_THROWS_WITH(read<float>(reader, "mask", {0, 1}), contains("mask is BOOL"));
  CHECK_THROWS_WITH(read<std::int32_t>(reader, "single", {0, 1}), contains("read as int32"));
  CHECK_THROWS_WITH(read<float>(reader, "half", {1, 3}), contains("1 to 3 of tensor half"));
}

TEST_CASE("safetensors: any slice of a tensor written in pieces reads back, converted") {
  const TempFolder folder;
  std::vector<float> values(100'003);
  std::iota(values.begin(), values.end(), 0.0F);
  SafetensorsWriter writer(folder / "w",
                           {{"z", DType::float32, {3}}, {"a", DType::float32, {100, 1000}}});
  lockstep::detail::for_each_window({0, 4 * values.size()}, 7777, [&](Range piece) {
    writer.append(std::as_bytes(std::span{values}).subspan(piece.begin, piece.size()));
  });
  writer.commit();

  const SafetensorsReader reader(folder / "w");
  const lockstep::Random random(1);
  for (std::size_t trial = 0; trial < 8; ++trial) {
    const std::size_t begin = random.below(50'000, 2 * trial);
    const Range slice{begin, begin + random.below(100'001 - begin, 2 * trial + 1)};
    std::vector<double> expected(slice.size());
    std::iota(expected.begin(), expected.end(), static_cast<double>(3 + begin));
    CHECK((read<double>(reader, "a", slice) == expected));
  }
  CHECK(read<float>(reader, "z", {1, 3}) == std::vector{1.0F, 2.0F});
}

TEST_CASE("safetensors: the writer's bytes are fixed, and appear only on commit") {
  const TempFolder folder;
  const auto path = folder.write("w", "earlier");
  const std::string data = "ab";
  {
    SafetensorsWriter abandoned(path, {{"x", DType::uint8, {3}}});
    abandoned.append(std::as_bytes(std::span{data}));
    CHECK_THROWS_WITH(abandoned.append(std::as_bytes(std::span{data})), contains("room for 1"));
    CHECK_THROWS_WITH(abandoned.commit(), contains("1 bytes of its tensors were never written"));
    CHECK_THROWS_WITH(SafetensorsWriter(path, {}), contains("something else is writing it"));
  }
  CHECK(file_bytes(path) == "earlier");
  CHECK(lockstep::detail::names_in_folder(folder.path()).size() == 1);

  const auto leftover = folder.write(".w.lockstep-0123456789abcdef", "of a killed writer");
  SafetensorsWriter writer(path, {{"x", DType::uint8, {2}}});
  writer.append(std::as_bytes(std::span{data}));
  writer.commit();
  CHECK_FALSE(std::filesystem::exists(leftover));
  CHECK(file_bytes(path) ==
        framed(R"({"__metadata__":{"format":"pt"},)" + entry("x", "U8", "[2]", "[0,2]") + "}    ",
               data));
  CHECK_THROWS_WITH(SafetensorsWriter(folder / "v", {{"x"}, {"x"}}), contains("already taken"));
  CHECK_THROWS_WITH(SafetensorsWriter(folder / "v", {{"\xFF"}}), contains("not UTF-8"));
  CHECK_THROWS_WITH(SafetensorsWriter(folder.path(), {}), contains("it is a folder"));
}

TEST_CASE("safetensors: a damaged file is refused with its name and the cause") {
  const auto single = [](const char* dtype, const char* shape, const char* offsets) {
    return framed("{" + entry("x", dtype, shape, offsets) + "}", "1234");
  };
  const auto pair = [](const char* name, const char* offsets) {
    return framed(
        "{" + entry("x", "U8", "[2]", "[0,2]") + "," + entry(name, "U8", "[2]", offsets) + "}",
        "12345");
  };
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "it has 0 bytes"},
      {"\x01\xE1\xF5\x05\0\0\0\0{}"s, "100000001 bytes, past the limit"},
      {"\x40\0\0\0\0\0\0\0{}"s, "header takes 72 bytes, but it has 10"},
      {"version https://git-lfs.example/spec/v1\n", "git lfs pull"},
      {framed("{"), "not valid JSON"},
      {framed("{}\0x"s), "byte 0x00"},
      {framed("[]"), "must be a JSON object"},
      {framed(std::string(65, '[')), "limit of 64 levels"},
      {framed(R"({"__metadata__":{"a":1}})"), "strings to strings"},
      {framed(R"({"x":3})"), "unknown dtype null"},
      {single("F31", "[1]", "[0,4]"), R"(unknown dtype "F31")"},
      {single("F32", "[-1]", "[0,4]"), "shape [-1]"},
      {single("F32", "[1.0]", "[0,4]"), "shape [1.0]"},
      {single("F32", "[2]", "[0,4]"), "does not match its 4 bytes"},
      {single("F32", "[4611686018427387905]", "[0,4]"), "overflows"},
      {single("F32", "[1]", "[4,0]"), "data_offsets [4,0]"},
      {single("F32", "[2]", "[0,8]"), "truncated"},
      {single("U8", "[3]", "[0,3]"), "1 trailing bytes"},
      {pair("y", "[1,3]"), "overlaps"},
      {pair("y", "[3,5]"), "hole"},
      {pair("x", "[0,2]"), "twice"},
  };
  const TempFolder folder;
  for (const auto& [bytes, cause] : cases) {
    CHECK_THROWS_WITH(SafetensorsReader(folder.write("bad.safetensors", bytes)),
                      contains("bad.safetensors") && contains(cause));
  }
}

TEST_CASE("safetensors: a sharded folder is read through links, but no name may leave it") {
  const TempFolder folder;
  const auto open = [&](const std::string& second) {
    folder.write("model/model.safetensors.index.json",
                 R"({"weight_map": {"a": "one", "b": ")" + second + R"("}})");
    return SafetensorsReader(folder / "model");
  };
  folder.write("model/one", one_byte_file("a", "\1"));
  std::filesystem::create_symlink(folder.write("blob", one_byte_file("b", "\2")),
                                  folder / "model/two");
  CHECK_THROWS_WITH(SafetensorsReader(folder / "model"), contains("neither model.safetensors"));

  const SafetensorsReader reader = open("two");
  CHECK(read<std::uint8_t>(reader, "a", {0, 1})[0] == 1);
  CHECK(read<std::uint8_t>(reader, "b", {0, 1})[0] == 2);
  CHECK(reader.file_of("b") == (folder / "model/two").string());
  CHECK_THROWS_WITH(open("../blob"), contains("not a file inside its folder"));
  CHECK_THROWS_WITH(open((folder / "blob").string()), contains("not a file inside its folder"));
  CHECK_THROWS_WITH(open("one"), contains("one has no tensor b"));
  CHECK_THROWS_WITH(open("three"), contains("three: No such file"));
}

}  // namespace safetensors_test
