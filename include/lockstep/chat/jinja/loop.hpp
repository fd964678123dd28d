#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <utility>

#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/chat/jinja/value.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail::jinja {

/// The state of a `for`, which its body sees as `loop`. The condition of `for x in xs if condition`
/// may read what the body has set, so each element is tested as late as possible, as in Jinja.
class Loop {
 public:
  Loop(Values elements, std::function<bool(const Value&)> condition)
      : elements_(std::move(elements)), condition_(std::move(condition)) {}

  bool advance() { return has(++turn_); }
  const Value& current() const { return passed_[turn_ - 1]; }

  Value attribute(const std::string& name) {
    if (name == "index" || name == "index0") {
      return Value::count(name == "index" ? turn_ : turn_ - 1);
    }
    if (name == "first" || name == "last") {
      return Value::boolean(name == "first" ? turn_ == 1 : !has(turn_ + 1));
    }
    if (name == "previtem") {
      return turn_ > 1 ? passed_[turn_ - 2] : Value::undefined(name);
    }
    if (name == "nextitem") {
      return has(turn_ + 1) ? passed_[turn_] : Value::undefined(name);
    }
    if (!is_one_of(name, {"length", "revindex", "revindex0"})) {
      unsupported("'loop.", excerpt(name), "'");
    }
    has(elements_.size());
    const std::size_t done = name == "length" ? 0 : (name == "revindex" ? turn_ - 1 : turn_);
    return Value::count(passed_.size() - done);
  }

 private:
  /// Whether `count` elements pass the condition.
  bool has(std::size_t count) {
    while (passed_.size() < count && tested_ < elements_.size()) {
      if (const Value& element = elements_[tested_++]; condition_(element)) {
        passed_.push_back(element);
      }
    }
    return passed_.size() >= count;
  }

  Values elements_;
  std::function<bool(const Value&)> condition_;
  Values passed_;
  std::size_t tested_ = 0;
  std::size_t turn_ = 0;  // From 1.
};

}  // namespace lockstep::detail::jinja
