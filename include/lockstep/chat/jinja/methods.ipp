#pragma once

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "lockstep/chat/jinja/methods.hpp"
#include "lockstep/chat/jinja/operators.hpp"
#include "lockstep/chat/jinja/printing.hpp"
#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail::jinja {

LOCKSTEP_INLINE const Value& Argument::value() const {
  if (value_ == nullptr) {
    fail("an argument is missing");
  }
  return *value_;
}

LOCKSTEP_INLINE const std::string& Argument::text() const {
  if (!value().is_text()) {
    fail("an argument must be a string, but is ", value().described());
  }
  return value().text();
}

LOCKSTEP_INLINE std::int64_t Argument::whole_or(std::int64_t usual) const {
  if (given() && !value().is_whole()) {
    fail("an argument must be an integer, but is ", value().described());
  }
  return given() ? value().whole() : usual;
}

LOCKSTEP_INLINE std::vector<Argument> Call::bind(
    std::initializer_list<std::string_view> parameters) const {
  if (positional.size() > parameters.size()) {
    unsupported("'", name, "' with ", positional.size(), " arguments");
  }
  for (const auto& keyword : keywords) {
    if (std::find(parameters.begin() + positional.size(), parameters.end(), keyword.first) ==
        parameters.end()) {
      unsupported("the argument '", keyword.first, "' of '", name, "'");
    }
  }
  std::vector<Argument> bound;
  for (const std::string_view parameter : parameters) {
    const std::size_t index = bound.size();
    bound.emplace_back(index < positional.size() ? &positional[index]
                                                 : find_named(keywords, parameter));
  }
  return bound;
}

/// Python's own attribute of that name, which `a.name` prefers to an item. Jinja's sandbox hides
/// the methods that change a list or a dict.
inline std::optional<Value> builtin_attribute(const Value& value, const std::string& name) {
  constexpr std::string_view of_strings =
      " capitalize casefold center count encode endswith expandtabs find format format_map index "
      "isalnum isalpha isascii isdecimal isdigit isidentifier islower isnumeric isprintable "
      "isspace istitle isupper join ljust lower lstrip maketrans partition removeprefix "
      "removesuffix replace rfind rindex rjust rpartition rsplit rstrip split splitlines "
      "startswith strip swapcase title translate upper zfill ";
  const bool dict = value.is(Kind::dict);
  if (dict && is_one_of(name, {"clear", "pop", "popitem", "setdefault", "update"})) {
    return Value::undefined(name);
  }
  if ((dict && is_one_of(name, {"items", "keys", "values", "get", "copy", "fromkeys"})) ||
      (value.is_sequence() && is_one_of(name, {"count", "index", "copy"})) ||
      (value.is_text() && of_strings.find(' ' + name + ' ') != std::string_view::npos)) {
    return Value::string('.' + name, Kind::function);
  }
  return std::nullopt;
}

LOCKSTEP_INLINE Value member_of(const Value& value, const Value& key, bool dotted, Budget& budget) {
  if (value.is(Kind::undefined)) {
    fail("'", value.text(), "' is undefined");
  }
  budget.spend(key.text().size());
  std::optional<Value> builtin =
      key.is_text() ? builtin_attribute(value, key.text()) : std::nullopt;
  const Values& items = value.items();
  if (value.is(Kind::dict) && !(builtin && dotted) && !key.has_items()) {
    if (const std::size_t index = key_index(items, key, budget); index < items.size()) {
      return items[index + 1];
    }
  }
  if (builtin) {
    return std::move(*builtin);
  }
  if (key.is_whole() && (value.is_sequence() || value.is_text())) {
    budget.spend(sizeof(std::string_view), value.text().size());
    const std::vector<std::string_view> characters = characters_of(value.text());
    const std::size_t size = characters.size() + items.size();
    // An index that is still negative wraps around to one past any size.
    const std::size_t index = key.handle() + (key.whole() < 0 ? size : 0);
    if (index < size) {
      return value.is_text() ? Value::string(std::string(characters[index]), value.kind())
                             : items[index];
    }
  }
  if (value.is(Kind::dict) && key.is(Kind::tuple)) {
    unsupported("a tuple as a key");
  }
  return Value::undefined(excerpt(key.is_whole() ? std::to_string(key.whole()) : key.text()));
}

LOCKSTEP_INLINE Values pairs_of(const Value& dict, Budget& budget) {
  budget.spend(3 * sizeof(Value), dict.items().size());
  Values pairs;
  for (std::size_t index = 0; index < dict.items().size(); index += 2) {
    pairs.push_back(Value::list({dict.items()[index], dict.items()[index + 1]}, Kind::tuple));
  }
  return pairs;
}

LOCKSTEP_INLINE std::string replace(std::string_view text, std::string_view from,
                                    std::string_view to, std::int64_t most, Budget& budget) {
  if (from.empty()) {
    unsupported("replacing an empty string");
  }
  std::string out;
  for (std::size_t found = 0; most != 0 && (found = search(text, from, 0, budget)) != text.npos;
       most -= most > 0 ? 1 : 0) {
    budget.spend(to.size());
    out.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  budget.spend(text.size());
  return out.append(text);
}

LOCKSTEP_INLINE Value split(std::string_view text, const Argument& separator, std::int64_t most,
                            Budget& budget) {
  Values parts;
  const auto take = [&](std::size_t size, std::size_t skipped) {
    budget.spend(4 * sizeof(Value) + size);
    parts.push_back(Value::string(std::string(text.substr(0, size))));
    text.remove_prefix(size + skipped);
  };
  const auto may_cut = [&] { return most < 0 || parts.size() < static_cast<std::size_t>(most); };
  if (!separator.given()) {
    while (!(text = strip_left(text)).empty()) {
      std::size_t size = may_cut() ? 0 : text.size();
      while (size < text.size() && !is_space(front_character(text.substr(size)))) {
        size += front_character(text.substr(size)).size();
      }
      take(size, 0);
    }
    return Value::list(std::move(parts));
  }
  if (separator.text().empty()) {
    fail("cannot split at an empty string");
  }
  for (std::size_t found = 0;
       may_cut() && (found = search(text, separator.text(), 0, budget)) != text.npos;) {
    take(found, separator.text().size());
  }
  take(text.size(), 0);
  return Value::list(std::move(parts));
}

LOCKSTEP_INLINE Value join(const Values& parts, std::string_view separator, Budget& budget) {
  budget.spend(separator.size(), parts.size());
  std::string text;
  for (const Value& part : parts) {
    text += &part == parts.data() ? "" : separator;
    append_text(text, part, budget);
  }
  return Value::string(std::move(text));
}

LOCKSTEP_INLINE std::string stripped(std::string_view text, std::string_view how,
                                     const Argument& characters, Budget& budget) {
  const std::string* set = characters.given() ? &characters.text() : nullptr;
  const std::size_t tests = set == nullptr ? 1 : 1 + set->size() / 16;
  budget.spend(text.size() + 1, tests);
  text = how == "rstrip" ? text : strip_left(text, set);
  return std::string(how == "lstrip" ? text : strip_right(text, set));
}

inline std::optional<Value> call_string_method(const std::string& text, const Call& call,
                                               Budget& budget) {
  const std::string_view name = call.name;
  if (is_one_of(name, {"startswith", "endswith"})) {
    const Value ends = call.bind({""})[0].value();
    budget.spend(ends.bytes());
    const Values choices = ends.is(Kind::tuple) ? ends.items() : Values{ends};
    return Value::boolean(std::any_of(choices.begin(), choices.end(), [&](const Value& choice) {
      const std::string& end = Argument(&choice).text();
      return name == "startswith" ? text.starts_with(end) : text.ends_with(end);
    }));
  }
  budget.spend(text.size());
  if (is_one_of(name, {"strip", "lstrip", "rstrip"})) {
    return Value::string(stripped(text, name, call.bind({""})[0], budget));
  }
  if (is_one_of(name, {"upper", "lower", "capitalize", "title"})) {
    call.bind({});
    return Value::string(change_case(text, name));
  }
  if (name == "split") {
    const auto arguments = call.bind({"sep", "maxsplit"});
    return split(text, arguments[0], arguments[1].whole_or(-1), budget);
  }
  if (name == "replace") {
    const auto arguments = call.bind({"", "", ""});
    return Value::string(
        replace(text, arguments[0].text(), arguments[1].text(), arguments[2].whole_or(-1), budget));
  }
  if (name == "join") {
    const Values parts = elements_of(call.bind({""})[0].value(), budget);
    for (const Value& part : parts) {
      Argument(&part).text();
    }
    return join(parts, text, budget);
  }
  return std::nullopt;
}

LOCKSTEP_INLINE Value call_method(const Value& self, const Call& call, Budget& budget) {
  if (self.is(Kind::string)) {
    if (std::optional<Value> result = call_string_method(self.text(), call, budget)) {
      return std::move(*result);
    }
  } else if (self.is(Kind::dict) && call.name == "get") {
    const auto arguments = call.bind({"", ""});
    const std::size_t index = key_index(self.items(), arguments[0].value(), budget);
    return index < self.items().size() ? self.items()[index + 1]
                                       : arguments[1].value_or(Value::none());
  } else if (self.is(Kind::dict) && is_one_of(call.name, {"items", "keys", "values"})) {
    call.bind({});
    Values shown = pairs_of(self, budget);
    for (Value& pair : shown) {
      pair = call.name == "items" ? pair : Value(pair.items()[call.name == "keys" ? 0 : 1]);
    }
    return Value::list(std::move(shown), Kind::view);
  } else if (self.is(Kind::undefined)) {
    fail("'", self.text(), "' is undefined");
  }
  unsupported("the method '", call.name, "' of ", self.described());
}

}  // namespace lockstep::detail::jinja
