#pragma once

// A rule with the options of its parameter groups, behind an untemplated face.

#include <array>
#include <charconv>
#include <deque>
#include <string>
#include <vector>

#include "lockstep/optim/rule.hpp"

namespace lockstep::detail {

/// The entries of `slot` that go with a parameter's `elements`.
inline Range entries_of(const Slot& slot, Range elements) {
  if (slot.shared != 0) {
    return {0, slot.shared};
  }
  return {ceil_div(elements.begin, slot.stride), ceil_div(elements.end, slot.stride)};
}

class Groups {
 public:
  virtual ~Groups() = default;

  virtual std::string_view rule_name() const = 0;
  virtual std::size_t granule(const Shape& shape) const = 0;
  virtual std::vector<Slot> slots(std::size_t group, const Shape& shape, DType dtype) const = 0;
  virtual void update(std::size_t group, Update<float>& update) const = 0;
  virtual void update(std::size_t group, Update<double>& update) const = 0;
  virtual void set_lr(double lr) = 0;
  /// One group's alone.
  virtual void set_lr(std::size_t group, double lr) = 0;
  /// Every option, one to a line, for ranks to compare and checkpoints to keep. Throws if one is
  /// out of range.
  virtual std::string settings() const = 0;
};

/// The shortest text that tells `value` from every other double.
inline std::string shortest(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

template <class Rule>
class GroupsOf final : public Groups {
 public:
  using Options = typename Rule::Options;

  explicit GroupsOf(const Options& first) { add(first); }

  std::size_t add(const Options& options) {
    describe(groups_.size(), options);
    const double first = groups_.empty() ? 0 : groups_.front().options.lr;
    groups_.push_back({options, first == 0 ? 1 : options.lr / first});
    return groups_.size() - 1;
  }

  Options& options(std::size_t group) {
    if (group >= groups_.size()) {
      fail("there is no parameter group ", group, "; the last is ", groups_.size() - 1);
    }
    return groups_[group].options;
  }

  std::string_view rule_name() const override { return Rule::name; }

  std::size_t granule([[maybe_unused]] const Shape& shape) const override {
    if constexpr (requires { Rule::granule(shape); }) {
      return Rule::granule(shape);
    }
    return 1;
  }

  std::vector<Slot> slots(std::size_t group, const Shape& shape, DType dtype) const override {
    return Rule::slots(groups_[group].options, shape, dtype);
  }
  void update(std::size_t group, Update<float>& update) const override {
    Rule::update(groups_[group].options, update);
  }
  void update(std::size_t group, Update<double>& update) const override {
    Rule::update(groups_[group].options, update);
  }

  void set_lr(double lr) override {
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      set_lr(group, lr * groups_[group].lr_ratio);
    }
  }
  void set_lr(std::size_t group, double lr) override {
    options(group).lr = static_cast<decltype(Options::lr)>(lr);
  }

  std::string settings() const override {
    std::string text = "rule = " + std::string(Rule::name) + "\n";
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      text += describe(group, groups_[group].options);
    }
    return text;
  }

 private:
  struct Group {
    Options options;
    double lr_ratio;  // To the first group's rate.
  };

  static std::string describe(std::size_t group, const Options& options) {
    std::vector<Setting> all{{"lr", static_cast<double>(options.lr)}};
    if constexpr (requires { Rule::settings(options); }) {
      const std::vector<Setting> others = Rule::settings(options);
      all.insert(all.end(), others.begin(), others.end());
    }
    std::string text;
    for (const Setting& setting : all) {
      if (!(setting.value >= setting.least && setting.value < setting.limit)) {
        fail(Rule::name, ": ", setting.name, " is ", setting.value, ", but must be in [",
             setting.least, ", ", setting.limit, ")");
      }
      text.append(setting.name).append(" = ").append(shortest(setting.value));
      text += group == 0 ? "\n" : " in group " + std::to_string(group) + "\n";
    }
    return text;
  }

  std::deque<Group> groups_;  // A deque, so that references to options stay valid.
};

}  // namespace lockstep::detail
