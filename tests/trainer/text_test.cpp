#include <limits>

#include "support/catch.hpp"
#include "trainer/report/json_text.hpp"
#include "trainer/report/numbers.hpp"

TEST_CASE("numbers and tables read as people write them") {
  using namespace lockstep::trainer;
  CHECK(count_text(1'004'050) == "1,004,050");
  CHECK(size_text(1536) + ", " + size_text(2'000'000'000, 1000) == "1.5 KiB, 2 GB");
  CHECK(duration_text(185) + ", " + duration_text(7800) == "3 min 5 s, 2 h 10 min");
  CHECK(exact_text(0.1 + 0.2) == "0.30000000000000004");
  CHECK(table_text({{"a", "bbb"}, {"cc", "d"}}) == "   a  bbb\n  cc    d\n");
}

TEST_CASE("text and JSON for a terminal hold no control character") {
  using namespace lockstep::trainer;
  CHECK(printable("a\033[2J\xC2\x9B\xFF\n") == "a\ufffd[2J\ufffd\ufffd\n");
  CHECK(json_text({{"b", "\xC2\x9B\xFF"}, {"a", std::numeric_limits<double>::infinity()}}) ==
        "{\"b\":\"\\u009b\ufffd\",\"a\":null}");
}
