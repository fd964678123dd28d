#pragma once

#include <algorithm>
#include <array>

#include "lockstep/chat/jinja/limits.hpp"
#include "lockstep/chat/jinja/value.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail::jinja {

LOCKSTEP_INLINE Value Value::real(double value) {
  Value made(Kind::real, 0);
  made.real_ = value;
  return made;
}

LOCKSTEP_INLINE Value Value::handle(Kind kind, std::size_t number) {
  return {kind, static_cast<std::int64_t>(number)};
}

LOCKSTEP_INLINE bool Value::truthy() const {
  if (is_text()) {
    return !text().empty();
  }
  if (has_items()) {
    return is(Kind::generator) || !items().empty();
  }
  return kind_ > Kind::dict || number() != 0;
}

LOCKSTEP_INLINE const Value* Value::find(std::string_view key) const {
  for (std::size_t index = 0; is(Kind::dict) && index < items().size(); index += 2) {
    if (items()[index].is_text() && items()[index].text() == key) {
      return &items()[index + 1];
    }
  }
  return nullptr;
}

LOCKSTEP_INLINE void Value::consume() const {
  if (is(Kind::generator) && std::exchange(contents().consumed, true)) {
    unsupported("reading a generator twice");
  }
}

LOCKSTEP_INLINE void Value::require_storable() const {
  if (is(Kind::loop) || is(Kind::macro)) {
    unsupported("storing ", described());
  }
}

LOCKSTEP_INLINE std::string Value::described() const {
  constexpr std::array names{"",        "none",       "a boolean",     "an integer",
                             "a float", "a string",   "a safe string", "a list",
                             "a tuple", "a range",    "a dict's view", "a generator",
                             "a dict",  "a function", "a namespace",   "a loop",
                             "a macro"};
  return is(Kind::undefined) ? "the undefined '" + text() + "'"
                             : names.at(static_cast<std::size_t>(kind_));
}

LOCKSTEP_INLINE const Value::Contents& Value::contents() const {
  static const Contents nothing;
  return contents_ ? *contents_ : nothing;
}

LOCKSTEP_INLINE Value Value::string(std::string text, Kind kind) {
  auto contents = std::make_shared<Contents>();
  contents->bytes = text.size();
  contents->text = std::move(text);
  Value made(kind, 0);
  made.contents_ = std::move(contents);
  return made;
}

LOCKSTEP_INLINE Value Value::list(Values items, Kind kind) {
  constexpr std::size_t past_any_budget = std::size_t{1} << 56U;
  auto contents = std::make_shared<Contents>();
  for (const Value& item : items) {
    item.require_storable();
    contents->bytes = std::min(contents->bytes + item.bytes(), past_any_budget);
    contents->nesting = std::max(contents->nesting, item.contents().nesting + 1);
  }
  if (contents->nesting > max_nesting) {
    fail("lists and dicts nest deeper than the limit of ", max_nesting, " levels");
  }
  contents->items = std::move(items);
  Value made(kind, 0);
  made.contents_ = std::move(contents);
  return made;
}

LOCKSTEP_INLINE const Value* find_named(const Named& values, std::string_view name) {
  for (const auto& [key, value] : values) {
    if (key == name) {
      return &value;
    }
  }
  return nullptr;
}

}  // namespace lockstep::detail::jinja
