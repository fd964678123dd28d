#pragma once

// The values of a template, which behave as Python's do. All but a namespace are immutable, and
// copies share their contents.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace lockstep::detail::jinja {

enum class Kind : std::uint8_t {
  undefined,
  none,
  boolean,
  integer,
  real,
  string,
  markup,  ///< A string after the filter `safe`. Adding a plain string to it escapes that string.
  list,
  tuple,
  range,
  view,       ///< What a dict's `keys`, `values` and `items` return.
  generator,  ///< What filters such as `map` return: always true, and with no length.
  dict,
  function,  ///< A global function or a method, known by its name.
  name_space,
  loop,
  macro
};

class Value {
 public:
  Value() = default;

  /// `name` is what was looked for, for errors.
  static Value undefined(std::string name) { return string(std::move(name), Kind::undefined); }
  static Value none() { return {Kind::none, 0}; }
  static Value boolean(bool value) { return {Kind::boolean, value ? 1 : 0}; }
  static Value integer(std::int64_t value) { return {Kind::integer, value}; }
  static Value count(std::size_t value) { return integer(static_cast<std::int64_t>(value)); }
  static Value real(double value);
  static Value string(std::string text, Kind kind = Kind::string);
  /// A dict's `items` are its keys and values in turn, with no key twice.
  static Value list(std::vector<Value> items, Kind kind = Kind::list);
  /// A namespace, loop or macro, which the renderer knows by `number`.
  static Value handle(Kind kind, std::size_t number);

  Kind kind() const { return kind_; }
  bool is(Kind kind) const { return kind_ == kind; }
  bool is_whole() const { return is(Kind::integer) || is(Kind::boolean); }
  bool is_number() const { return is_whole() || is(Kind::real); }
  bool is_text() const { return is(Kind::string) || is(Kind::markup); }
  bool is_sequence() const { return is(Kind::list) || is(Kind::tuple) || is(Kind::range); }
  bool has_items() const { return kind_ >= Kind::list && kind_ <= Kind::dict; }

  std::int64_t whole() const { return whole_; }
  double number() const { return is(Kind::real) ? real_ : static_cast<double>(whole_); }
  std::size_t handle() const { return static_cast<std::size_t>(whole_); }
  const std::string& text() const { return contents().text; }
  const std::vector<Value>& items() const { return contents().items; }

  /// About the memory of a copy that shared nothing, which bounds the time to compare or print it.
  std::size_t bytes() const { return sizeof(Value) + contents().bytes; }

  bool truthy() const;

  /// A dict's value for a key that is a string, or null.
  const Value* find(std::string_view key) const;

  /// Python's generators give their items once. Reading one again is refused.
  void consume() const;

  /// A loop or a macro is valid only inside the block that made it, so nothing may hold one.
  void require_storable() const;

  std::string described() const;

 private:
  struct Contents {
    std::string text;
    std::vector<Value> items;
    std::size_t bytes = 0;
    std::size_t nesting = 0;
    mutable bool consumed = false;
  };

  Value(Kind kind, std::int64_t whole) : kind_(kind), whole_(whole) {}

  const Contents& contents() const;

  Kind kind_ = Kind::undefined;
  std::int64_t whole_ = 0;
  double real_ = 0;
  std::shared_ptr<const Contents> contents_;
};

using Values = std::vector<Value>;

/// Values by name: variables, a namespace's attributes, or keyword arguments.
using Named = std::vector<std::pair<std::string_view, Value>>;

const Value* find_named(const Named& values, std::string_view name);

}  // namespace lockstep::detail::jinja

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/jinja/value.ipp"
#endif
