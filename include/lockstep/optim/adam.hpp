#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "lockstep/optim/adamw.hpp"

namespace lockstep {
namespace detail {

struct AdamRule {
  static constexpr std::string_view name = "Adam";

  struct Options {
    double lr = 1e-3;
    double beta1 = 0.9;
    double beta2 = 0.999;
    double eps = 1e-8;
    double weight_decay = 0;  ///< Added to the gradient.

    AdamWRule::Options as_adamw() const { return {lr, beta1, beta2, eps, weight_decay}; }
  };

  struct GroupOptions {
    std::optional<double> lr{};
    std::optional<double> beta1{};
    std::optional<double> beta2{};
    std::optional<double> eps{};
    std::optional<double> weight_decay{};

    Options over(const Options& first) const {
      const AdamWRule::Options all =
          AdamWRule::GroupOptions{lr, beta1, beta2, eps, weight_decay}.over(first.as_adamw());
      return {all.lr, all.beta1, all.beta2, all.eps, all.weight_decay};
    }
  };

  static std::vector<Setting> settings(const Options& options) {
    return AdamWRule::settings(options.as_adamw());
  }

  static std::vector<Slot> slots(const Options& options, const Shape& shape, DType dtype) {
    return AdamWRule::slots(options.as_adamw(), shape, dtype);
  }

  template <class T>
  static void update(const Options& options, Update<T>& update) {
    AdamStep<T> step = AdamWRule::formula<T>(options.as_adamw(), update.step());
    step.kept = 1;
    step.decay = static_cast<T>(options.weight_decay);
    AdamWRule::run(step, update);
  }
};

}  // namespace detail

/// Adam, as in torch.optim. Unlike `AdamW`'s, its weight decay passes through the moments.
using Adam = PlainOptimizer<detail::AdamRule>;

}  // namespace lockstep
