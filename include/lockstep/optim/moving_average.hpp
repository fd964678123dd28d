#pragma once

// An exponential moving average of the weights. It is one more slot of an optimizer's state, so it
// is sharded, offloaded, planned and checkpointed with the rest.

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "lockstep/core/unfused.hpp"
#include "lockstep/optim/plain.hpp"

namespace lockstep {
namespace detail {

/// An update with its first slot hidden.
template <class T>
class LaterSlots final : public Update<T> {
 public:
  using Visit = typename Update<T>::Visit;

  explicit LaterSlots(Update<T>& whole) : whole_(whole) {}

  const Shape& shape() const override { return whole_.shape(); }
  std::int64_t step() const override { return whole_.step(); }
  void each(const Visit& visit) override { whole_.each(shifted(visit)); }
  void scan(const Visit& visit) override { whole_.scan(shifted(visit)); }
  void each_in_parallel(const Visit& visit) override { whole_.each_in_parallel(shifted(visit)); }
  void scan_in_parallel(const Visit& visit) override { whole_.scan_in_parallel(shifted(visit)); }
  std::span<T> shared(std::size_t slot) override { return whole_.shared(slot + 1); }
  void sum_across(std::span<std::int64_t> values) override { whole_.sum_across(values); }
  void max_across(std::span<std::int64_t> values) override { whole_.max_across(values); }

 private:
  static Visit shifted(const Visit& visit) {
    return [&visit](Window<T> window) {
      window.slots = window.slots.subspan(1);
      visit(window);
    };
  }

  Update<T>& whole_;
};

template <class Rule>
struct AveragedRule {
  static constexpr std::string_view prefix = "Averaged ";
  static constexpr auto letters = [] {
    constexpr std::string_view inner = Rule::name;
    std::array<char, prefix.size() + inner.size()> text{};
    std::copy(inner.begin(), inner.end(), std::copy(prefix.begin(), prefix.end(), text.begin()));
    return text;
  }();
  static constexpr std::string_view name{letters.data(), letters.size()};

  struct Options : Rule::Options {
    double decay = 0.999;  ///< The share of the average that a step keeps.
  };

  struct GroupOptions {
    typename BracedOptions<Rule>::Type changes{};
    std::optional<double> decay{};

    Options over(const Options& first) const {
      if constexpr (requires { changes.over(first); }) {
        return {changes.over(first), decay.value_or(first.decay)};
      } else {
        return {changes, decay.value_or(first.decay)};
      }
    }
  };

  static std::vector<Setting> settings(const Options& options) {
    std::vector<Setting> all;
    if constexpr (requires { Rule::settings(options); }) {
      all = Rule::settings(options);
    }
    all.push_back({"decay of the average", options.decay, 0, 1});
    return all;
  }

  static std::size_t granule([[maybe_unused]] const Shape& shape) {
    if constexpr (requires { Rule::granule(shape); }) {
      return Rule::granule(shape);
    }
    return 1;
  }

  static std::vector<Slot> slots(const Options& options, const Shape& shape, DType dtype) {
    std::vector<Slot> all = Rule::slots(options, shape, dtype);
    all.insert(all.begin(), {"moving_average", dtype});
    return all;
  }

  /// The first step's weights start the average.
  template <class T>
  static void update(const Options& options, Update<T>& update) {
    LaterSlots<T> inner(update);
    Rule::update(options, static_cast<Update<T>&>(inner));
    const auto one_minus_decay = static_cast<T>(update.step() == 1 ? 1 : 1 - options.decay);
    update.scan_in_parallel([one_minus_decay](const Window<T>& window) {
      T* const average = window.state(0);
      for (std::size_t at = 0; at < window.range.size(); ++at) {
        average[at] += unfused(one_minus_decay * (window.weights[at] - average[at]));
      }
    });
  }
};

/// Exchanges the weights of each parameter that has been stepped with their average.
void swap_average(Optimizer& optimizer);

}  // namespace detail

/// The optimizer `Opt`, which also keeps a moving average of each parameter over its steps. Its
/// options are `Opt`'s and then the decay, as in `{{.lr = 3e-4}, 0.999}`.
template <class Opt>
using Averaged = PlainOptimizer<detail::AveragedRule<typename Opt::Rule>>;

/// Runs `use` while the model has the averaged weights, to evaluate or save it, and then puts the
/// trained ones back. Every rank must call it, between steps.
template <class Rule>
void with_averaged_weights(detail::OptimizerOf<detail::AveragedRule<Rule>>& optimizer,
                           const std::function<void()>& use, detail::Where where = {}) {
  const auto swap = [&] {
    const detail::Caller caller(where);
    detail::swap_average(optimizer);
  };
  swap();
  try {
    use();
  } catch (...) {
    const std::exception_ptr cause = std::current_exception();
    try {
      swap();
    } catch (const Error&) {  // The ranks have failed, and `cause` says why.
      std::rethrow_exception(cause);
    }
    throw;
  }
  swap();
}

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/optim/moving_average.ipp"
#endif
