#pragma once

// A rule with the options of its parameter groups, behind an interface that is not a template.

#include <array>
#include <charconv>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/core/light/vector.hpp"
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
  /// What `set_lr` multiplies its argument by, if that has changed since the group was added.
  virtual std::optional<double> changed_lr_ratio(std::size_t group) = 0;
  /// Takes on a checkpoint's rate for one group. Without a `ratio`, the group keeps its own.
  virtual void restore_lr(std::size_t group, double lr, std::optional<double> ratio) = 0;
  /// Every option, one to a line, for ranks to compare and checkpoints to keep. Throws if one is
  /// out of range.
  virtual std::string settings() const = 0;
};

/// The shortest text that tells `value` from every other double.
inline std::string shortest(double value) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

/// What `add_group` takes in braces: the rule's `GroupOptions` if it has them, or else its
/// `Options`.
template <class Rule>
struct BracedOptions {
  using Type = typename Rule::Options;
};
template <class Rule>
requires requires {
  typename Rule::GroupOptions;
}
struct BracedOptions<Rule> {
  using Type = typename Rule::GroupOptions;
};

template <class Rule>
class GroupsOf final : public Groups {
 public:
  using Options = typename Rule::Options;

  explicit GroupsOf(const Options& first) { add(first); }
  GroupsOf(const GroupsOf&) = delete;
  GroupsOf& operator=(const GroupsOf&) = delete;

  std::size_t add(const Options& options) {
    describe(groups_.size(), options);
    // With the first group's rate its ratio is 1, even while a schedule holds that rate at 0.
    const bool follows = !groups_.empty() && options.lr == groups_.front().options.lr;
    groups_.push_back({options, 1, 1, follows ? std::optional<double>(options.lr) : std::nullopt});
    by_number_.push_back(&groups_.back());
    update_ratios();
    groups_.back().first_ratio = groups_.back().lr_ratio;
    return groups_.size() - 1;
  }

  Options& options(std::size_t group) { return at(group).options; }

  std::string_view rule_name() const override { return Rule::name; }

  std::size_t granule([[maybe_unused]] const Shape& shape) const override {
    if constexpr (requires { Rule::granule(shape); }) {
      return Rule::granule(shape);
    }
    return 1;
  }

  std::vector<Slot> slots(std::size_t group, const Shape& shape, DType dtype) const override {
    return Rule::slots(at(group).options, shape, dtype);
  }
  void update(std::size_t group, Update<float>& update) const override {
    Rule::update(at(group).options, update);
  }
  void update(std::size_t group, Update<double>& update) const override {
    Rule::update(at(group).options, update);
  }

  void set_lr(double lr) override {
    update_ratios();
    for (Group& group : groups_) {
      group.assign(lr * group.lr_ratio);
    }
  }
  std::optional<double> changed_lr_ratio(std::size_t group) override {
    update_ratios();
    const double ratio = at(group).lr_ratio;
    return ratio != at(group).first_ratio ? std::optional(ratio) : std::nullopt;
  }
  void restore_lr(std::size_t group, double lr, std::optional<double> ratio) override {
    at(group).assign(lr);
    at(group).lr_ratio = ratio.value_or(at(group).lr_ratio);
  }

  std::string settings() const override {
    std::string text = "rule = " + std::string(Rule::name) + "\n";
    for (std::size_t group = 0; group < groups_.size(); ++group) {
      text += describe(group, at(group).options);
    }
    return text;
  }

 private:
  struct Group {
    Options options;
    double lr_ratio;                 // To the first group's rate.
    double first_ratio;              // What it was when the group was added.
    std::optional<double> known_lr;  // The rate that `lr_ratio` was found for.

    void assign(double lr) {
      options.lr = static_cast<decltype(Options::lr)>(lr);
      known_lr = options.lr;
    }
  };

  Group& at(std::size_t group) const {
    if (group >= groups_.size()) {
      fail("there is no parameter group ", group, "; the last is ", groups_.size() - 1);
    }
    return *by_number_[group];
  }

  /// Notices rates that the user has written to the options. While the first group's rate is 0, as
  /// at the start of a warm-up, no ratio can be found, so the last rate above 0 stands in for it.
  void update_ratios() {
    const Group& first = groups_.front();
    const bool first_changed = first.options.lr != 0 && first.known_lr != first.options.lr;
    reference_lr_ = first.options.lr != 0 ? first.options.lr : reference_lr_;
    for (Group& group : groups_) {
      const bool changed = first_changed || group.known_lr != group.options.lr;
      if (changed && reference_lr_ != 0 && &group != &first) {
        group.lr_ratio = group.options.lr / reference_lr_;
      }
      group.known_lr = group.options.lr;
    }
  }

  static std::string describe(std::size_t group, const Options& options) {
    LightVector<Setting> all{{"lr", static_cast<double>(options.lr)}};
    if constexpr (requires { Rule::settings(options); }) {
      all.append(Rule::settings(options));
    }
    std::string text;
    for (const Setting& setting : all) {
      if (!(setting.value >= setting.least && setting.value < setting.limit)) {
        fail(Rule::name, ": ", setting.name, " is ", setting.value, ", but must be in [",
             setting.least, ", ", setting.limit, ")");
      }
      text.append(setting.name).append(" = ").append(shortest(setting.value));
      if (group != 0) {
        text.append(" in group ").append(std::to_string(group));
      }
      text += '\n';
    }
    return text;
  }

  std::list<Group> groups_;  // A list, so that references to options stay valid.
  LightVector<Group*> by_number_;
  double reference_lr_ = 0;
};

}  // namespace lockstep::detail
