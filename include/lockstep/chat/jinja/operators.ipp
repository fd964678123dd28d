#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/operators.hpp"
#include "lockstep/chat/jinja/printing.hpp"
#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail::jinja {

LOCKSTEP_INLINE std::size_t key_index(const Values& entries, const Value& key, Budget& budget) {
  if (key.is(Kind::list) || key.is(Kind::dict)) {
    fail(key.described(), " cannot be the key of a dict");
  }
  std::size_t index = 0;
  while (index < entries.size() && !equal(entries[index], key, budget)) {
    index += 2;
  }
  return index;
}

LOCKSTEP_INLINE void set_entry(Values& entries, const Value& key, const Value& value,
                               Budget& budget) {
  if (const std::size_t index = key_index(entries, key, budget); index < entries.size()) {
    entries[index + 1] = value;
  } else {
    budget.spend(sizeof(Value), 2);
    entries.insert(entries.end(), {key, value});
  }
}

LOCKSTEP_INLINE bool equal(const Value& left, const Value& right, Budget& budget) {
  budget.spend(8 + std::min(left.text().size(), right.text().size()));
  if (left.is_number() && right.is_number()) {
    return left.is_whole() && right.is_whole() ? left.whole() == right.whole()
                                               : left.number() == right.number();
  }
  if (left.is_text() && right.is_text()) {
    return left.text() == right.text();
  }
  if (left.kind() != right.kind() || left.items().size() != right.items().size()) {
    return false;
  }
  if (left.is(Kind::view) || left.is(Kind::generator) || left.is(Kind::function)) {
    unsupported("comparing ", left.described());
  }
  const Values& ours = left.items();
  const Values& theirs = right.items();
  const bool dict = left.is(Kind::dict);
  for (std::size_t index = dict ? 1 : 0; index < ours.size(); index += dict ? 2 : 1) {
    const std::size_t other = dict ? key_index(theirs, ours[index - 1], budget) + 1 : index;
    if (other >= theirs.size() || !equal(ours[index], theirs[other], budget)) {
      return false;
    }
  }
  return left.handle() == right.handle();
}

LOCKSTEP_INLINE bool less(const Value& left, const Value& right, Budget& budget) {
  budget.spend(8 + std::min(left.text().size(), right.text().size()));
  if (left.is_number() && right.is_number()) {
    return left.is_whole() && right.is_whole() ? left.whole() < right.whole()
                                               : left.number() < right.number();
  }
  if (left.is_text() && right.is_text()) {
    return left.text() < right.text();
  }
  if (left.kind() != right.kind() || !(left.is(Kind::list) || left.is(Kind::tuple))) {
    fail("cannot order ", left.described(), " and ", right.described());
  }
  for (std::size_t index = 0; index < std::min(left.items().size(), right.items().size());
       ++index) {
    if (!equal(left.items()[index], right.items()[index], budget)) {
      return less(left.items()[index], right.items()[index], budget);
    }
  }
  return left.items().size() < right.items().size();
}

LOCKSTEP_INLINE Values elements_of(const Value& value, Budget& budget) {
  Values elements;
  if (value.is_text()) {
    budget.spend(4 * sizeof(Value), value.text().size());
    for (const std::string_view character : characters_of(value.text())) {
      elements.push_back(Value::string(std::string(character)));
    }
  } else if (value.has_items()) {
    value.consume();
    budget.spend(sizeof(Value), value.items().size());
    for (std::size_t index = 0; index < value.items().size();
         index += value.is(Kind::dict) ? 2 : 1) {
      elements.push_back(value.items()[index]);
    }
  } else if (!value.is(Kind::undefined)) {
    fail("cannot loop over ", value.described());
  }
  return elements;
}

inline bool holds(const Value& whole, const Value& part, Budget& budget) {
  if (whole.is_text()) {
    if (!part.is_text()) {
      fail("cannot look for ", part.described(), " in a string");
    }
    return search(whole.text(), part.text(), 0, budget) != std::string::npos;
  }
  if (whole.is(Kind::dict)) {
    return key_index(whole.items(), part, budget) < whole.items().size();
  }
  const Values elements = elements_of(whole, budget);
  return std::any_of(elements.begin(), elements.end(),
                     [&](const Value& element) { return equal(element, part, budget); });
}

LOCKSTEP_INLINE bool compare(std::string_view sign, const Value& left, const Value& right,
                             Budget& budget) {
  if (sign == "==" || sign == "!=") {
    return equal(left, right, budget) == (sign == "==");
  }
  if (sign.ends_with("in")) {
    return holds(right, left, budget) == (sign == "in");
  }
  const bool below = sign[0] == '<';
  return less(below ? left : right, below ? right : left, budget) ||
         (sign.size() == 2 && equal(left, right, budget));
}

LOCKSTEP_INLINE Value whole_arithmetic(std::string_view sign, std::int64_t left,
                                       std::int64_t right) {
  std::int64_t result = 0;
  bool overflow = false;
  if (sign == "+") {
    overflow = __builtin_add_overflow(left, right, &result);
  } else if (sign == "-") {
    overflow = __builtin_sub_overflow(left, right, &result);
  } else if (sign == "*") {
    overflow = __builtin_mul_overflow(left, right, &result);
  } else if (left == std::numeric_limits<std::int64_t>::min()) {
    overflow = true;
  } else {  // Python rounds a quotient down, where C++ rounds it toward 0.
    const bool lower = left % right != 0 && (left < 0) != (right < 0);
    result = sign == "%" ? left % right + (lower ? right : 0) : left / right - (lower ? 1 : 0);
  }
  if (overflow) {
    unsupported("an integer of more than 64 bits");
  }
  return Value::integer(result);
}

LOCKSTEP_INLINE Value number_arithmetic(std::string_view sign, const Value& left,
                                        const Value& right) {
  const double first = left.number();
  const double second = right.number();
  if (second == 0 && is_one_of(sign, {"/", "//", "%"})) {
    fail("division by zero");
  }
  if (left.is_whole() && right.is_whole() && sign != "/") {
    return whole_arithmetic(sign, left.whole(), right.whole());
  }
  if (sign == "//" || sign == "%") {
    unsupported("'", sign, "' on floats");
  }
  const double result = sign == "+"   ? first + second
                        : sign == "-" ? first - second
                        : sign == "*" ? first * second
                                      : first / second;
  if (!std::isfinite(result)) {
    unsupported("a float that is not finite");
  }
  return Value::real(result);
}

LOCKSTEP_INLINE Value repeat(const Value& value, std::int64_t count, Budget& budget) {
  const auto times = static_cast<std::size_t>(std::max<std::int64_t>(count, 0));
  budget.spend(1 + value.text().size() + sizeof(Value) * value.items().size(), times);
  std::string text;
  Values items;
  for (std::size_t time = 0; time < times && value.truthy(); ++time) {
    text += value.text();
    items.insert(items.end(), value.items().begin(), value.items().end());
  }
  return value.is_text() ? Value::string(std::move(text), value.kind())
                         : Value::list(std::move(items), value.kind());
}

LOCKSTEP_INLINE Value arithmetic(std::string_view sign, const Value& left, const Value& right,
                                 Budget& budget) {
  const auto joins = [](const Value& value) {
    return value.is_text() || value.is(Kind::list) || value.is(Kind::tuple);
  };
  if (sign == "~" || (sign == "+" && left.is(Kind::string) && right.is(Kind::string))) {
    std::string text;
    text.reserve(left.text().size() + right.text().size());
    append_text(text, left, budget);
    append_text(text, right, budget);
    return Value::string(std::move(text));
  }
  if (left.is_number() && right.is_number()) {
    return number_arithmetic(sign, left, right);
  }
  if (sign == "+" && left.is_text() && right.is_text()) {
    budget.spend(left.bytes() + right.bytes(), 5);
    const auto escaped = [](const Value& value) {
      return value.is(Kind::markup) ? value.text() : escape_html(value.text());
    };
    return Value::string(escaped(left) + escaped(right), Kind::markup);
  }
  if (sign == "+" && joins(left) && left.kind() == right.kind()) {
    budget.spend(sizeof(Value), left.items().size() + right.items().size());
    Values items = left.items();
    items.insert(items.end(), right.items().begin(), right.items().end());
    return Value::list(std::move(items), left.kind());
  }
  if (sign == "*" && ((joins(left) && right.is_whole()) || (joins(right) && left.is_whole()))) {
    return joins(left) ? repeat(left, right.whole(), budget) : repeat(right, left.whole(), budget);
  }
  if (sign == "%" && left.is_text()) {
    unsupported("formatting a string with '%'");
  }
  fail("cannot apply '", sign, "' to ", left.described(), " and ", right.described());
}

LOCKSTEP_INLINE Value slice(const Value& value, const Value& start, const Value& stop,
                            const Value& step, Budget& budget) {
  if (!value.is_text() && !value.is_sequence()) {
    fail("cannot slice ", value.described());
  }
  for (const Value* bound : {&start, &stop, &step}) {
    if (!bound->is_whole() && !bound->is(Kind::none)) {
      fail("the bound of a slice cannot be ", bound->described());
    }
  }
  budget.spend(sizeof(std::string_view), value.text().size());
  const std::vector<std::string_view> characters = characters_of(value.text());
  const auto size = static_cast<std::int64_t>(characters.size() + value.items().size());
  const std::int64_t stride = step.is_whole() ? std::clamp(step.whole(), -size - 1, size + 1) : 1;
  if (stride == 0) {
    fail("the step of a slice cannot be 0");
  }
  const std::int64_t lowest = stride > 0 ? 0 : -1;
  const std::int64_t highest = size + lowest;
  const auto place = [&](const Value& bound, std::int64_t usual) {
    return bound.is_whole()
               ? std::clamp(bound.whole() + (bound.whole() < 0 ? size : 0), lowest, highest)
               : usual;
  };
  const std::int64_t end = place(stop, stride > 0 ? highest : lowest);
  std::string text;
  Values items;
  for (std::int64_t index = place(start, stride > 0 ? lowest : highest);
       stride > 0 ? index < end : index > end; index += stride) {
    if (value.is_text()) {
      text += characters[static_cast<std::size_t>(index)];
    } else {
      budget.spend(sizeof(Value));
      items.push_back(value.items()[static_cast<std::size_t>(index)]);
    }
  }
  return value.is_text() ? Value::string(std::move(text), value.kind())
                         : Value::list(std::move(items), value.kind());
}

}  // namespace lockstep::detail::jinja
