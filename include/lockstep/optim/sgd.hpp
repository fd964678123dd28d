#pragma once

#include <optional>
#include <vector>

#include "lockstep/kernels/dispatch.hpp"
#include "lockstep/optim/plain.hpp"

namespace lockstep {
namespace detail {

struct SgdRule {
  static constexpr std::string_view name = "SGD";

  struct Options {
    double lr = 1e-3;
    double momentum = 0;
    double dampening = 0;
    double weight_decay = 0;  ///< Added to the gradient.
    bool nesterov = false;
  };

  struct GroupOptions {
    std::optional<double> lr{};
    std::optional<double> momentum{};
    std::optional<double> dampening{};
    std::optional<double> weight_decay{};
    std::optional<bool> nesterov{};

    Options over(const Options& first) const {
      return {lr.value_or(first.lr), momentum.value_or(first.momentum),
              dampening.value_or(first.dampening), weight_decay.value_or(first.weight_decay),
              nesterov.value_or(first.nesterov)};
    }
  };

  static std::vector<Setting> settings(const Options& options) {
    if (options.nesterov && (options.momentum <= 0 || options.dampening != 0)) {
      fail("SGD: nesterov needs a momentum above 0 and no dampening, but they are ",
           options.momentum, " and ", options.dampening);
    }
    return {{"momentum", options.momentum},
            {"dampening", options.dampening},
            {"weight_decay", options.weight_decay},
            {"nesterov", options.nesterov ? 1.0 : 0.0}};
  }

  static std::vector<Slot> slots(const Options& options, const Shape& /*shape*/, DType dtype) {
    return options.momentum == 0 ? std::vector<Slot>{} : std::vector<Slot>{{"momentum", dtype}};
  }

  template <class T>
  static void update(const Options& options, Update<T>& update) {
    const SgdStep<T> step{
        .rate = static_cast<T>(options.lr),
        .decay = static_cast<T>(options.weight_decay),
        .momentum = static_cast<T>(options.momentum),
        .one_minus_dampening = static_cast<T>(update.step() == 1 ? 1 : 1 - options.dampening),
        .nesterov = options.nesterov};
    update.each_in_parallel([&](const Window<T>& window) {
      kernels<T>().sgd(step, window.range.size(), window.weights.data(), window.grads.data(),
                       options.momentum == 0 ? nullptr : window.state(0));
    });
  }
};

}  // namespace detail

/// Stochastic gradient descent, as in torch.optim.
using SGD = PlainOptimizer<detail::SgdRule>;

}  // namespace lockstep
