#include <nlohmann/json.hpp>

#include "lockstep/data/json.hpp"

#include "data/samples.hpp"
#include "support/catch.hpp"
#include "support/temp_folder.hpp"

namespace json_test {

using lockstep::detail::parse_json;
using lockstep::detail::read_json;

TEST_CASE("JSON is read with a byte-order mark, and in UTF-16") {
  const TempFolder folder;
  CHECK(read_json(folder.write("a", "\xEF\xBB\xBF{\r\n\"n\": 3}\r\n"))["n"] == 3);
  CHECK(read_json(folder.write("b", "\xFF\xFE" + samples::utf16(u"{\"n\": 3}", true)))["n"] == 3);
}

TEST_CASE("JSON past a limit is refused, and brackets in strings do not count") {
  const auto nested = [](std::size_t depth) {
    return std::string(depth, '[') + std::string(depth, ']');
  };
  CHECK(parse_json(nested(64), "x").is_array());
  CHECK_THROWS_WITH(parse_json(nested(65), "x"), contains("x nests JSON deeper"));
  CHECK(parse_json("\"\\\"" + nested(65) + "\"", "x") == "\"" + nested(65));
  CHECK_THROWS_WITH(parse_json(std::string(4'000'001, ','), "x"), contains("4000001 JSON values"));

  const TempFolder folder;
  std::filesystem::resize_file(folder.write("big.json", "{}"), 100'000'001);
  CHECK_THROWS_WITH(read_json(folder / "big.json"), contains("big.json has 100000001 bytes"));
}

TEST_CASE("a file that holds no JSON object is refused with its name and the cause") {
  const TempFolder folder;
  CHECK_THROWS_WITH(read_json(folder.write("a.json", "{\n\"n\": }")),
                    contains("a.json is not valid JSON") && contains("line 2"));
  CHECK_THROWS_WITH(read_json(folder.write("a.json", "[1]")), contains("but holds [1]"));
  CHECK_THROWS_WITH(read_json(folder.write("a.json", "")), contains("a.json is empty"));
  CHECK_THROWS_WITH(read_json(folder / "b.json"), contains("b.json: No such file"));
  CHECK_THROWS_WITH(read_json(folder.path()), contains("it is a folder"));
  REQUIRE(mkfifo((folder / "pipe").c_str(), 0600) == 0);
  CHECK_THROWS_WITH(read_json(folder / "pipe"), contains("not a regular file"));
}

}  // namespace json_test
