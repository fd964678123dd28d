#pragma once

// What follows a dot or a bracket: the attributes, items and methods of strings, lists and dicts.

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "lockstep/chat/jinja/limits.hpp"
#include "lockstep/chat/jinja/value.hpp"

namespace lockstep::detail::jinja {

/// One argument of a call, which may have been left out.
class Argument {
 public:
  explicit Argument(const Value* value) : value_(value) {}

  bool given() const { return value_ != nullptr && !value_->is(Kind::none); }
  bool truthy() const { return value_ != nullptr && value_->truthy(); }
  Value value_or(const Value& usual) const { return value_ != nullptr ? *value_ : usual; }

  const Value& value() const;
  const std::string& text() const;
  std::int64_t whole_or(std::int64_t usual) const;

 private:
  const Value* value_;
};

/// A call of a function, method, filter or test.
struct Call {
  std::string_view name;
  Values positional = {};
  Named keywords = {};

  /// Gives the arguments in the order of `parameters`, and refuses any other.
  std::vector<Argument> bind(std::initializer_list<std::string_view> parameters) const;
};

/// `value[key]`, or with `dotted` `value.key`. Each falls back on the other.
Value member_of(const Value& value, const Value& key, bool dotted, Budget& budget);

/// The (key, value) tuples of a dict.
Values pairs_of(const Value& dict, Budget& budget);

/// A negative `most` is no limit.
std::string replace(std::string_view text, std::string_view from, std::string_view to,
                    std::int64_t most, Budget& budget);

Value split(std::string_view text, const Argument& separator, std::int64_t most, Budget& budget);
Value join(const Values& parts, std::string_view separator, Budget& budget);

/// `how` is strip, lstrip or rstrip.
std::string stripped(std::string_view text, std::string_view how, const Argument& characters,
                     Budget& budget);

Value call_method(const Value& self, const Call& call, Budget& budget);

}  // namespace lockstep::detail::jinja

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/jinja/methods.ipp"
#endif
