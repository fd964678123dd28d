#pragma once

#include <cmath>
#include <cstdint>
#include <optional>
#include <vector>

#include "lockstep/kernels/math.hpp"
#include "lockstep/optim/plain.hpp"

namespace lockstep {
namespace detail {

struct AdamWRule {
  static constexpr std::string_view name = "AdamW";

  struct Options {
    double lr = 1e-3;
    double beta1 = 0.9;
    double beta2 = 0.999;
    double eps = 1e-8;
    double weight_decay = 0.01;
  };

  struct GroupOptions {
    std::optional<double> lr{};
    std::optional<double> beta1{};
    std::optional<double> beta2{};
    std::optional<double> eps{};
    std::optional<double> weight_decay{};

    Options over(const Options& first) const {
      return {lr.value_or(first.lr), beta1.value_or(first.beta1), beta2.value_or(first.beta2),
              eps.value_or(first.eps), weight_decay.value_or(first.weight_decay)};
    }
  };

  static std::vector<Setting> settings(const Options& options) {
    return {{"beta1", options.beta1, 0, 1},
            {"beta2", options.beta2, 0, 1},
            {"eps", options.eps},
            {"weight_decay", options.weight_decay}};
  }

  static std::vector<Slot> slots(const Options& /*options*/, const Shape& /*shape*/, DType dtype) {
    return {{"first_moment", dtype}, {"second_moment", dtype}};
  }

  /// The numbers that step number `step` applies to every element.
  template <class T>
  static AdamStep<T> formula(const Options& options, std::int64_t step) {
    const auto correction = [&](double beta) {
      return 1 - portable::pow(beta, static_cast<double>(step));
    };
    return {.kept = static_cast<T>(1 - unfused(options.lr * options.weight_decay)),
            .one_minus_beta1 = static_cast<T>(1 - options.beta1),
            .beta2 = static_cast<T>(options.beta2),
            .one_minus_beta2 = static_cast<T>(1 - options.beta2),
            .eps = static_cast<T>(options.eps),
            .rate = static_cast<T>(options.lr / correction(options.beta1)),
            .unbias = static_cast<T>(1 / std::sqrt(correction(options.beta2)))};
  }

  template <class T>
  static void update(const Options& options, Update<T>& update) {
    run(formula<T>(options, update.step()), update);
  }

  template <class T>
  static void run(const AdamStep<T>& step, Update<T>& update) {
    update.each_in_parallel([&](const Window<T>& window) {
      kernels<T>().adam(step, window.range.size(), window.weights.data(), window.grads.data(),
                        window.state(0), window.state(1));
    });
  }
};

#ifdef LOCKSTEP_COMPILED
extern template class GroupsOf<AdamWRule>;
#endif

}  // namespace detail

/// Adam with decoupled weight decay, as in torch.optim.
using AdamW = PlainOptimizer<detail::AdamWRule>;

}  // namespace lockstep
