#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <optional>
#include <string_view>
#include <vector>

#include "lockstep/core/unfused.hpp"
#include "lockstep/optim/plain.hpp"

namespace lockstep {
namespace detail {

struct RmsPropRule {
  static constexpr std::string_view name = "RMSprop";

  struct Options {
    double lr = 1e-2;
    double alpha = 0.99;  ///< The share of the mean square that a step keeps.
    double eps = 1e-8;
    double weight_decay = 0;  ///< Added to the gradient.
    double momentum = 0;
    bool centered = false;  ///< Whether to divide by the gradient's deviation, or by its size.
  };

  struct GroupOptions {
    std::optional<double> lr{};
    std::optional<double> alpha{};
    std::optional<double> eps{};
    std::optional<double> weight_decay{};
    std::optional<double> momentum{};
    std::optional<bool> centered{};

    Options over(const Options& first) const;
  };

  static std::vector<Setting> settings(const Options& options);

  /// Each slot has a fixed place, so that an option may be turned on in the middle of a run.
  static std::vector<Slot> slots(const Options& options, const Shape& /*shape*/, DType dtype);

  template <class T>
  static void update(const Options& options, Update<T>& update) {
    update.each_in_parallel([&](const Window<T>& window) {
      const auto lr = static_cast<T>(options.lr);
      const auto one_minus_alpha = static_cast<T>(1 - options.alpha);
      const auto eps = static_cast<T>(options.eps);
      const auto decay = static_cast<T>(options.weight_decay);
      const auto momentum = static_cast<T>(options.momentum);
      T* const square = window.state(0);
      T* const velocity = options.momentum > 0 ? window.state(1) : nullptr;
      T* const mean = options.centered ? window.state(2) : nullptr;
      for (std::size_t at = 0; at < window.range.size(); ++at) {
        const T grad = window.grads[at] + unfused(decay * window.weights[at]);
        T variance = square[at] += unfused(one_minus_alpha * (unfused(grad * grad) - square[at]));
        if (mean != nullptr) {
          mean[at] += unfused(one_minus_alpha * (grad - mean[at]));
          // Under a steady gradient, rounding can take the difference below 0.
          variance = std::max<T>(variance - unfused(mean[at] * mean[at]), 0);
        }
        T direction = grad / (std::sqrt(variance) + eps);
        if (velocity != nullptr) {
          direction = velocity[at] = unfused(momentum * velocity[at]) + direction;
        }
        window.weights[at] -= unfused(lr * direction);
      }
    });
  }
};

}  // namespace detail

/// RMSprop, as in torch.optim.
using RMSprop = PlainOptimizer<detail::RmsPropRule>;

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/optim/rmsprop.ipp"
#endif
