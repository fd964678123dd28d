#pragma once

// Numbers as people read them.

#include <array>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <iomanip>
#include <sstream>
#include <string>
#include <string_view>

#include "trainer/system/text.hpp"

namespace lockstep::trainer {

/// The shortest text that reads back as `value`.
inline std::string exact_text(double value) {
  std::array<char, 32> text{};
  char* const first = text.data();
  return {first, std::to_chars(first, first + text.size(), value, std::chars_format::general).ptr};
}

inline std::string fixed_text(double value, int decimals) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(decimals) << value;
  return text.str();
}

/// 1,234,567
inline std::string count_text(std::size_t count) {
  if (count < 1000) {
    return std::to_string(count);
  }
  return concat(count_text(count / 1000), ',', std::setfill('0'), std::setw(3), count % 1000);
}

/// 1.86 GiB, or with a `base` of 1000, 2 GB.
inline std::string size_text(std::size_t count, double base = 1024) {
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

/// 42 s, 3 min 5 s or 2 h 10 min.
inline std::string duration_text(double seconds) {
  const long long whole = std::llround(seconds);
  if (whole < 60) {
    return fixed_text(seconds, whole < 10 ? 1 : 0) + " s";
  }
  return whole < 3600 ? concat(whole / 60, " min ", whole % 60, " s")
                      : concat(whole / 3600, " h ", whole / 60 % 60, " min");
}

}  // namespace lockstep::trainer
