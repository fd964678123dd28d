#include <algorithm>

#include "records/desk.hpp"

namespace copies_test {

using namespace records_desk;

/// A table with a record for each letter, as documents or as pairs.
std::string table(const std::string& letters, bool pairs) {
  std::string rows = pairs ? "question,answer\n" : "text\n";
  for (const char letter : letters) {
    rows += std::string(pairs ? "?," : "") + letter + "\n";
  }
  return rows;
}

/// The letters of the training records, then "/", and those of the held-out ones.
std::string sides(const Desk& desk, const std::string& letters, bool pairs) {
  std::string text = desk.data({"a.csv", table(letters, pairs)});
  const std::size_t middle = std::min(text.find(" / "), text.size());
  text.insert(middle, "!");
  std::erase_if(text, [](char sign) { return sign != '!' && (sign < 'A' || sign > 'Z'); });
  std::replace(text.begin(), text.end(), '!', '/');
  return text;
}

TEST_CASE("the copies of a record are all held out, or all trained on") {
  const bool pairs = GENERATE(false, true);
  Desk desk;
  desk.options.held_out = 0.2;
  const std::string text = sides(desk, "ABCDEFGHIJJIHGFEDCBAABCDEFGHIJ", pairs);
  const std::size_t middle = text.find('/');
  CHECK(middle == std::size_t{8} * 3);
  CHECK(text.size() == 10 * 3 + 1);
  CHECK(text.find_first_of(text.substr(middle + 1)) == middle + 1);
}

TEST_CASE("a few held-out copies are dropped, and the training data stays as it was") {
  Desk desk;
  desk.options.held_out = 0.3;
  CHECK(sides(desk, "AABCDEFGHI", false) == "AABCDEF/GHI");
  CHECK(sides(desk, "ABCDEFGHAI", false) == "ABCDEFG/HI");
}

TEST_CASE("a record that is given for validation is not trained on") {
  const bool pairs = GENERATE(false, true);
  Desk desk;
  desk.options.held_out.reset();
  desk.options.validation = desk.folder.write("other.csv", table("BZ", pairs));
  CHECK(sides(desk, "ABCB", pairs) == "AC/BZ");
  CHECK(sides(desk, "B", pairs) == "B/Z");
  CHECK_THAT(desk.read({"a.csv", table("ZB", pairs)}), contains("cannot show overfitting"));
}

}  // namespace copies_test
