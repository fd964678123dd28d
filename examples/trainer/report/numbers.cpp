#include "trainer/report/numbers.hpp"

#include <array>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <sstream>
#include <string_view>

namespace lockstep::trainer {

std::string exact_text(double value) {
  std::array<char, 32> text{};
  char* const first = text.data();
  return {first, std::to_chars(first, first + text.size(), value, std::chars_format::general).ptr};
}

std::string fixed_text(double value, int decimals) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(decimals) << value;
  return text.str();
}

std::string count_text(std::size_t count) {
  if (count < 1000) {
    return std::to_string(count);
  }
  return concat(count_text(count / 1000), ',', std::setfill('0'), std::setw(3), count % 1000);
}

std::string size_text(std::size_t count, double base) {
  auto bytes = static_cast<double>(count);
  constexpr std::string_view prefixes = "KMGTPE";
  std::size_t power = 0;
  for (; bytes >= base && power < prefixes.size(); ++power) {
    bytes /= base;
  }
  const std::string number = concat(std::setprecision(4), bytes);
  return power == 0 ? number + " B"
                    : number + ' ' + prefixes[power - 1] + (base == 1024 ? "iB" : "B");
}

std::string duration_text(double seconds) {
  const long long whole = std::llround(seconds);
  if (whole < 60) {
    return fixed_text(seconds, whole < 10 ? 1 : 0) + " s";
  }
  return whole < 3600 ? concat(whole / 60, " min ", whole % 60, " s")
                      : concat(whole / 3600, " h ", whole / 60 % 60, " min");
}

}  // namespace lockstep::trainer
