#include "trainer/report/numbers.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <cmath>
#include <iomanip>
#include <sstream>

#include "trainer/system/text.hpp"

namespace lockstep::trainer {
namespace {

template <class Number>
std::optional<Number> parse_all(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) {
    text.remove_prefix(1);
  }
  Number value{};
  const auto [end, fault] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (fault != std::errc{} || end != text.data() + text.size()) {
    return std::nullopt;
  }
  return value;
}

}  // namespace

std::optional<double> parse_real(std::string_view text) {
  const std::optional<double> value = parse_all<double>(text);
  return value && std::isfinite(*value) ? value : std::nullopt;
}

std::optional<std::uint64_t> parse_count(std::string_view text) {
  if (const auto plain = parse_all<std::uint64_t>(text)) {
    return plain;
  }
  const std::optional<double> value = parse_real(text);
  if (!value || *value < 0 || *value > 0x1p53 || *value != std::floor(*value)) {
    return std::nullopt;
  }
  return static_cast<std::uint64_t>(*value);
}

std::optional<std::uint64_t> parse_size(std::string_view text) {
  const auto take = [&](std::string_view suffix) {
    const auto same = [](char lower, unsigned char any) { return lower == std::tolower(any); };
    const bool found = text.size() > suffix.size() &&
                       std::equal(suffix.rbegin(), suffix.rend(), text.rbegin(), same);
    text.remove_suffix(found ? suffix.size() : 0);
    return found;
  };
  take("b");
  const bool binary = take("i");
  int power = 0;
  for (int index = 0; index < 5 && power == 0; ++index) {
    power = take(std::string_view("kmgtp").substr(index, 1)) ? index + 1 : 0;
  }
  take(" ");
  const double bytes = parse_real(text).value_or(-1) * std::pow(binary ? 1024 : 1000, power);
  if (bytes < 0 || bytes > 0x1p62 || (binary && power == 0)) {
    return std::nullopt;
  }
  return static_cast<std::uint64_t>(std::llround(bytes));
}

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
