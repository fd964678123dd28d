#pragma once

// The kinds of value that flags take. Each checks the text, and stores it in a member of
// `Settings`.

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "trainer/cli/flags.hpp"
#include "trainer/cli/numbers.hpp"

namespace lockstep::trainer::values {

inline constexpr std::uint64_t most_steps = 1'000'000'000'000;
inline constexpr std::uint64_t most_size = std::uint64_t{1} << 20U;

/// With the switch, the member is `on`.
template <class Member>
FlagValue on_or_off(Member& member, Member on = true, Member off = false) {
  return {"", "true or false", [=, &member](const std::string& text) {
            const bool given = text == "true" || text == "1";
            member = given ? on : off;
            return given || text == "false" || text == "0";
          }};
}

template <class Member>
FlagValue count(Member& member, std::uint64_t least, std::uint64_t most) {
  return {"N", concat("a whole number from ", least, " to ", most),
          [=, &member](const std::string& text) {
            const auto value = parse_count(text);
            member = value.value_or(0);
            return value && *value >= least && *value <= most;
          }};
}

struct Interval {
  const char* words;
  bool (*holds)(double);
};

// A larger factor would not be finite in float32.
inline constexpr Interval not_negative{"a number from 0 to 3e38",
                                       [](double value) { return value >= 0 && value <= 3e38; }};
inline constexpr Interval positive{"a number above 0", [](double value) { return value > 0; }};
inline constexpr Interval fraction{"a number of at least 0 and below 1",
                                   [](double value) { return value >= 0 && value < 1; }};

template <class Member>
FlagValue real(Member& member, Interval interval, const char* placeholder = "X") {
  return {placeholder, interval.words, [=, &member](const std::string& text) {
            const auto value = parse_real(text);
            member = value.value_or(0) + 0.0;  // Turns -0 into 0.
            return value && interval.holds(*value);
          }};
}

template <class Member>
FlagValue size(Member& member, std::uint64_t least) {
  return {"SIZE",
          concat("a size", least > 0 ? " above 0" : "", ", such as 80GB, 1.3GiB, 512M or 1e9"),
          [=, &member](std::string_view text) {
            const auto value = parse_size(text);
            member = value.value_or(0);
            return value && *value >= least;
          }};
}

/// One of `words`, whose index `store` gets.
FlagValue word(const std::vector<std::string>& words,
               const std::function<void(std::size_t)>& store);

/// Each of `words` stands for the value at its index.
template <class Member, class Value>
FlagValue choice(Member& member, const std::vector<std::string>& words,
                 const std::vector<Value>& values) {
  return word(words, [=, &member](std::size_t index) { member = values[index]; });
}

/// Words that are kept as they are, or enumerators that go by their `name_of`.
template <class Member, class Value>
FlagValue one_of(Member& member, std::initializer_list<Value> values) {
  std::vector<std::string> words;
  for (const Value& value : values) {
    if constexpr (std::is_enum_v<Value>) {
      words.emplace_back(name_of(value));
    } else {
      words.emplace_back(value);
    }
  }
  return choice(member, words, std::vector(values));
}

FlagValue any_text(std::string& member);

/// A list with commas. No name can be taken for an option, or mean anything to a shell.
FlagValue host_names(std::vector<std::string>& member);

FlagValue bandwidth(std::optional<std::size_t>& member);

/// No shell expands the ~ of `--out=~/run`, or of a config file. A folder that has that very name
/// is still found.
std::string with_home(const std::string& text);

/// An empty one is most likely a shell variable that was never set.
template <class Member>
FlagValue name(Member& member, const char* placeholder) {
  return {placeholder, "a name", [=, &member](const std::string& text) {
            member = with_home(text);
            return !text.empty();
          }};
}

template <class Member>
FlagValue names(Member& member, const char* placeholder) {
  return {placeholder, "a name",
          [=, &member](const std::string& text) {
            member.emplace_back(with_home(text));
            return !text.empty();
          },
          true};
}

}  // namespace lockstep::trainer::values
