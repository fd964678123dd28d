#pragma once

// The global functions: Jinja's `range` and `dict`, and those that transformers adds.

#include <array>
#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/chat/jinja/methods.hpp"
#include "lockstep/chat/jinja/operators.hpp"
#include "lockstep/chat/jinja/printing.hpp"
#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail::jinja {

inline bool is_global_function(std::string_view name) {
  return is_one_of(name, {"range", "dict", "namespace", "raise_exception", "strftime_now", "cycler",
                          "joiner", "lipsum"});
}

inline Value make_range(const Call& call, Budget& budget) {
  constexpr std::size_t most = 100'000;  // As in Jinja's sandbox.
  const auto arguments = call.bind({"", "", ""});
  arguments[0].value();
  const bool from_zero = call.positional.size() == 1;
  const std::int64_t stop = arguments[from_zero ? 0 : 1].whole_or(0);
  const std::int64_t step = arguments[2].whole_or(1);
  Values numbers;
  for (std::int64_t next = from_zero ? 0 : arguments[0].whole_or(0);
       step == 0 || (step > 0 ? next < stop : next > stop);
       next = whole_arithmetic("+", next, step).whole()) {
    if (numbers.size() == most) {
      fail("a range is longer than the limit of ", most);
    }
    budget.spend(sizeof(Value));
    numbers.push_back(Value::integer(next));
  }
  return Value::list(std::move(numbers), Kind::range);
}

/// `now` is a time on the calendar, in seconds from 1970 as if its zone were UTC.
inline std::string format_time(const std::string& format, std::time_t now) {
  for (std::size_t index = 0; (index = format.find('%', index)) != format.npos; index += 2) {
    const std::size_t letter = index + (format[index + 1] == '-' ? 2 : 1);
    if (std::string_view("aAbBdeFHIjmMpSTyY%").find(format[letter]) == format.npos) {
      unsupported("the format '", excerpt(format.substr(index, 3)), "' of 'strftime_now'");
    }
  }
  std::tm parts{};
  std::array<char, 256> text{};
  if (::gmtime_r(&now, &parts) == nullptr || format.find('\0') != format.npos ||
      (std::strftime(text.data(), text.size(), format.c_str(), &parts) == 0 && !format.empty())) {
    fail("strftime_now cannot write '", excerpt(format), "'");
  }
  return text.data();
}

inline Value call_function(const Call& call, std::time_t now, Budget& budget) {
  if (call.name == "range") {
    return make_range(call, budget);
  }
  if (call.name == "dict" && call.positional.empty()) {
    Values entries;
    for (const auto& [name, value] : call.keywords) {
      set_entry(entries, Value::string(std::string(name)), value, budget);
    }
    return Value::list(std::move(entries), Kind::dict);
  }
  if (call.name == "strftime_now") {
    const std::string format = call.bind({"format"})[0].text();
    budget.spend(format.size());
    return Value::string(format_time(format, now));
  }
  if (call.name == "raise_exception") {
    fail("it refuses the conversation: ",
         excerpt(text_of(call.bind({"message"})[0].value(), budget), 400));
  }
  unsupported("this call of '", call.name, "'");
}

}  // namespace lockstep::detail::jinja
