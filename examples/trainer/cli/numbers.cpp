#include "trainer/cli/numbers.hpp"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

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

}  // namespace lockstep::trainer
