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

    Options over(const Options& first) const;
  };

  static std::vector<Setting> settings(const Options& options);

  static std::vector<Slot> slots(const Options& options, const Shape& /*shape*/, DType dtype);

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

#ifdef LOCKSTEP_COMPILED
extern template class GroupsOf<SgdRule>;
#endif

}  // namespace detail

/// Stochastic gradient descent, as in torch.optim.
using SGD = PlainOptimizer<detail::SgdRule>;

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/optim/sgd.ipp"
#endif
