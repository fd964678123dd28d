#include "lockstep/data/utf8.hpp"

#include "support/catch.hpp"

namespace utf8_test {

using lockstep::to_valid_utf8;

TEST_CASE("each broken character becomes one replacement") {
  CHECK(to_valid_utf8("aé€🙂\xF4\x8F\xBF\xBF") == "aé€🙂\xF4\x8F\xBF\xBF");
  CHECK(to_valid_utf8("x\x80y\xE2\x82z\xF0\x9F") == "x�y�z�");
  CHECK(to_valid_utf8("\xC0\xAF") == "��");            // Overlong.
  CHECK(to_valid_utf8("\xE0\x9F\xBF") == "���");       // Overlong.
  CHECK(to_valid_utf8("\xF0\x8F\xBF\xBF") == "����");  // Overlong.
  CHECK(to_valid_utf8("\xED\xA0\x80") == "���");       // A surrogate.
  CHECK(to_valid_utf8("\xF4\x90\x80\x80") == "����");  // Past U+10FFFF.
}

TEST_CASE("a stream holds a split character back until it is whole") {
  lockstep::Utf8Stream stream;
  CHECK(stream.push("a\xF0\x9F") == "a");
  CHECK(stream.push("\x99").empty());
  CHECK(stream.push("\x82\xC3") == "🙂");
  CHECK(stream.finish() == "�");
  CHECK(stream.finish().empty());
}

}  // namespace utf8_test
