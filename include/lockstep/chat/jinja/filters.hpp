#pragma once

// Jinja's tests (`x is name`) and filters (`x | name`), with transformers' own `tojson`.

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/methods.hpp"
#include "lockstep/chat/jinja/operators.hpp"
#include "lockstep/chat/jinja/printing.hpp"
#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail::jinja {

/// The tests that ask what kind of value it is.
inline std::optional<bool> test_kind(const Value& value, std::string_view name) {
  const bool undefined = value.is(Kind::undefined);  // It passes for an empty sequence.
  const std::initializer_list<std::pair<std::string_view, bool>> answers{
      {"defined", !undefined},
      {"undefined", undefined},
      {"none", value.is(Kind::none)},
      {"string", value.is_text()},
      {"mapping", value.is(Kind::dict)},
      {"iterable", undefined || value.is_text() || value.has_items() || value.is(Kind::loop)},
      {"sequence", undefined || value.is_text() || value.is_sequence() || value.is(Kind::dict)},
      {"boolean", value.is(Kind::boolean)},
      {"true", value.is(Kind::boolean) && value.truthy()},
      {"false", value.is(Kind::boolean) && !value.truthy()},
      {"number", value.is_number()},
      {"integer", value.is(Kind::integer)},
      {"float", value.is(Kind::real)}};
  for (const auto& [test, answer] : answers) {
    if (test == name) {
      return answer;
    }
  }
  return std::nullopt;
}

inline bool apply_test(const Value& value, const Call& call, Budget& budget) {
  const std::string_view name = call.name;
  if (const std::optional<bool> answer = test_kind(value, name)) {
    call.bind({});
    return *answer;
  }
  const std::initializer_list<std::pair<std::string_view, std::string_view>> comparisons{
      {"equalto", "=="}, {"eq", "=="},         {"ne", "!="}, {"lt", "<"},  {"lessthan", "<"},
      {"le", "<="},      {"greaterthan", ">"}, {"gt", ">"},  {"ge", ">="}, {"in", "in"}};
  for (const auto& [test, sign] : comparisons) {
    if (name == test || name == sign) {
      return compare(sign, value, call.bind({""})[0].value(), budget);
    }
  }
  if (is_one_of(name, {"odd", "even", "divisibleby"})) {
    const Value divisor = name == "divisibleby" ? call.bind({"num"})[0].value() : Value::integer(2);
    return arithmetic("%", value, divisor, budget).truthy() == (name == "odd");
  }
  if (name == "sameas") {
    const Value other = call.bind({"other"})[0].value();
    if (other.is(Kind::none) || other.is(Kind::boolean)) {
      return value.kind() == other.kind() && value.truthy() == other.truthy();
    }
  }
  unsupported("the test '", excerpt(name), "'");
}

/// Follows a filter's `attribute`, such as "function.name".
inline Value attribute_at(Value value, const Argument& path, Budget& budget) {
  if (!path.given() || !path.value().is_text()) {
    return path.given() ? member_of(value, path.value(), false, budget) : value;
  }
  const Value dot = Value::string(".");
  const Value parts = split(path.text(), Argument(&dot), -1, budget);
  for (const Value& part : parts.items()) {
    const char* const end = part.text().data() + part.text().size();
    std::uint32_t index = 0;
    const bool numbered =
        !part.text().empty() && std::from_chars(part.text().data(), end, index).ptr == end;
    value = member_of(value, numbered ? Value::count(index) : part, false, budget);
  }
  return value;
}

/// What `sort`, `dictsort` and `unique` compare.
inline Value sort_key(const Value& element, const Argument& path, const Argument& case_sensitive,
                      Budget& budget) {
  const Value key = attribute_at(element, path, budget);
  budget.spend(key.text().size());
  return key.is_text() && !case_sensitive.truthy() ? Value::string(change_case(key.text(), "lower"))
                                                   : key;
}

inline Value sorted(const Values& elements, const Argument& path, const Argument& case_sensitive,
                    bool reverse, Budget& budget) {
  if (path.given() && path.value().text().find(',') != std::string::npos) {
    unsupported("sorting by several attributes");
  }
  Values keys;
  std::vector<std::size_t> order;
  for (const Value& element : elements) {
    order.push_back(keys.size());
    keys.push_back(sort_key(element, path, case_sensitive, budget));
  }
  std::sort(order.begin(), order.end(), [&](std::size_t left, std::size_t right) {
    return equal(keys[left], keys[right], budget)
               ? left < right
               : less(keys[left], keys[right], budget) != reverse;
  });
  Values ordered;
  for (const std::size_t index : order) {
    ordered.push_back(elements[index]);
  }
  return Value::list(std::move(ordered));
}

inline Value to_json(const Value& value, const Call& call, Budget& budget) {
  const auto arguments = call.bind({"ensure_ascii", "indent", "separators", "sort_keys"});
  JsonStyle style{.ensure_ascii = arguments[0].truthy(), .sort_keys = arguments[3].truthy()};
  if (const Argument& indent = arguments[1]; indent.given()) {
    style.comma = ",";
    style.indent = indent.value().is_text()
                       ? indent.text()
                       : repeat(Value::string(" "), indent.whole_or(0), budget).text();
  }
  if (arguments[2].given()) {
    const Values separators = elements_of(arguments[2].value(), budget);
    if (separators.size() != 2) {
      fail("tojson needs 2 separators, but has ", separators.size());
    }
    style.comma = Argument(&separators.front()).text();
    style.colon = Argument(&separators.back()).text();
  }
  return Value::string(JsonWriter(style, budget)(value));
}

/// The filters `int` and `float`, which give their default for what is no number.
inline Value to_number(const Value& value, const Call& call, Budget& budget) {
  const bool whole = call.name == "int";
  Value usual = call.bind({"default"})[0].value_or(whole ? Value::count(0) : Value::real(0));
  double number = value.number();
  if (value.is_text()) {
    budget.spend(value.text().size());
    const std::string_view text = strip(value.text());
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    if (error != std::errc() || end != text.data() + text.size()) {
      // Python reads more forms of numbers, but each has a digit or a character past ASCII.
      if (std::any_of(text.begin(), text.end(), [](char letter) {
            return (letter >= '0' && letter <= '9') || continues_character(letter);
          })) {
        unsupported("'", call.name, "' of '", excerpt(text), "'");
      }
      return usual;
    }
  } else if (value.is(Kind::undefined)) {
    fail("'", value.text(), "' is undefined");
  } else if (!value.is_number()) {
    return usual;
  }
  if (!std::isfinite(number) || (whole && std::abs(number) >= 0x1p53)) {
    unsupported("'", call.name, "' of ", real_text(number));
  }
  return whole ? Value::integer(static_cast<std::int64_t>(number)) : Value::real(number);
}

inline Value apply_filter(const Value& value, const Call& call, Budget& budget);

/// `map`, `select`, `reject`, `selectattr` and `rejectattr`, whose arguments name another call.
inline Value map_or_select(const Value& value, const Call& call, Budget& budget) {
  const bool mapping = call.name == "map";
  Call inner{.name = "", .positional = call.positional, .keywords = call.keywords};
  const auto shift = [&] {
    Value first = Argument(inner.positional.empty() ? nullptr : inner.positional.data()).value();
    inner.positional.erase(inner.positional.begin());
    return first;
  };
  const Value path = call.name.ends_with("attr") ? shift() : Value::none();
  const Value name = inner.positional.empty() ? Value::none() : shift();
  inner.name = name.text();
  if (inner.name == "map") {
    unsupported("'map' of 'map'");
  }
  Values results;
  for (const Value& element : value.truthy() ? elements_of(value, budget) : Values()) {
    budget.step();
    if (!mapping) {
      const Value tested = attribute_at(element, Argument(&path), budget);
      const bool passes = name.is(Kind::none) ? tested.truthy() : apply_test(tested, inner, budget);
      if (passes == call.name.starts_with("select")) {
        results.push_back(element);
      }
    } else if (name.is(Kind::none)) {
      const auto arguments = call.bind({"attribute", "default"});
      const Value found = attribute_at(element, arguments[0], budget);
      results.push_back(found.is(Kind::undefined) && arguments[1].given() ? arguments[1].value()
                                                                          : found);
    } else {
      results.push_back(apply_filter(element, inner, budget));
    }
  }
  return Value::list(std::move(results), Kind::generator);
}

/// The filters that take a list, a dict or the like.
inline std::optional<Value> filter_elements(const Value& value, const Call& call, Budget& budget) {
  const std::string_view name = call.name;
  if (is_one_of(name, {"map", "select", "reject", "selectattr", "rejectattr"})) {
    return map_or_select(value, call, budget);
  }
  if (is_one_of(name, {"list", "first", "last", "reverse"})) {
    call.bind({});
    Values elements = elements_of(value, budget);
    if (name == "list") {
      return Value::list(std::move(elements));
    }
    if (name != "reverse") {
      return elements.empty() ? Value::undefined(std::string(name))
                              : (name == "first" ? elements.front() : elements.back());
    }
    std::reverse(elements.begin(), elements.end());
    return value.is_text() ? join(elements, "", budget)
                           : Value::list(std::move(elements),
                                         value.is(Kind::generator) ? Kind::list : Kind::generator);
  }
  if (name == "join") {
    const auto arguments = call.bind({"d", "attribute"});
    Values parts = elements_of(value, budget);
    for (Value& part : parts) {
      part = attribute_at(part, arguments[1], budget);
    }
    return join(parts, text_of(arguments[0].value_or({}), budget), budget);
  }
  if (name == "sort") {
    const auto arguments = call.bind({"reverse", "case_sensitive", "attribute"});
    return sorted(elements_of(value, budget), arguments[2], arguments[1], arguments[0].truthy(),
                  budget);
  }
  if (name == "unique") {
    const auto arguments = call.bind({"case_sensitive", "attribute"});
    Values seen;
    Values kept;
    for (const Value& element : elements_of(value, budget)) {
      set_entry(seen, sort_key(element, arguments[1], arguments[0], budget), {}, budget);
      if (seen.size() > 2 * kept.size()) {
        kept.push_back(element);
      }
    }
    return Value::list(std::move(kept), Kind::generator);
  }
  if (name == "items" || name == "dictsort") {
    if (!value.is(Kind::dict) && (name == "dictsort" || !value.is(Kind::undefined))) {
      fail("'", name, "' needs a dict, but has ", value.described());
    }
    const Value key = Value::count(0);
    return name == "items" ? Value::list(pairs_of(value, budget), Kind::generator)
                           : sorted(pairs_of(value, budget), Argument(&key),
                                    call.bind({"case_sensitive"})[0], false, budget);
  }
  return std::nullopt;
}

/// The filters that first make a string of their value.
inline std::optional<Value> filter_text(const Value& value, const Call& call, Budget& budget) {
  const std::string_view name = call.name;
  const Kind kind = value.is(Kind::markup) || name == "safe" ? Kind::markup : Kind::string;
  if (name == "trim") {
    return Value::string(stripped(text_of(value, budget), "strip", call.bind({"chars"})[0], budget),
                         kind);
  }
  if (is_one_of(name, {"string", "safe", "upper", "lower", "capitalize"})) {
    call.bind({});
    const std::string text = text_of(value, budget);
    return Value::string(name == "string" || name == "safe" ? text : change_case(text, name), kind);
  }
  if (name == "replace") {
    const auto arguments = call.bind({"old", "new", "count"});
    return Value::string(replace(text_of(value, budget), text_of(arguments[0].value(), budget),
                                 text_of(arguments[1].value(), budget), arguments[2].whole_or(-1),
                                 budget));
  }
  return std::nullopt;
}

inline Value length_of(const Value& value, Budget& budget) {
  if (value.is_text()) {
    budget.spend(value.text().size());
    return Value::integer(std::count_if(value.text().begin(), value.text().end(),
                                        [](char byte) { return !continues_character(byte); }));
  }
  if (value.is(Kind::generator) || !(value.has_items() || value.is(Kind::undefined))) {
    fail(value.described(), " has no length");
  }
  return Value::count(value.items().size() / (value.is(Kind::dict) ? 2 : 1));
}

inline Value apply_filter(const Value& value, const Call& call, Budget& budget) {
  const std::string_view name = call.name;
  if (name == "length" || name == "count") {
    call.bind({});
    return length_of(value, budget);
  }
  if (name == "default" || name == "d") {
    const auto arguments = call.bind({"default_value", "boolean"});
    const bool absent = value.is(Kind::undefined) || (arguments[1].truthy() && !value.truthy());
    return absent ? arguments[0].value_or(Value::string("")) : value;
  }
  if (name == "tojson") {
    return to_json(value, call, budget);
  }
  if (name == "int" || name == "float") {
    return to_number(value, call, budget);
  }
  for (const auto group : {filter_text, filter_elements}) {
    if (std::optional<Value> result = group(value, call, budget)) {
      return std::move(*result);
    }
  }
  unsupported("the filter '", excerpt(name), "'");
}

}  // namespace lockstep::detail::jinja
