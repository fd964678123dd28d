#pragma once

#include <cmath>
#include <limits>
#include <list>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/gradient_check.hpp"

namespace lockstep {

namespace detail {

/// A fixed random weighting of a function's output, which makes every element of it count.
class WeightedOutput {
 public:
  explicit WeightedOutput(const std::function<Tensor()>& function) : function_(function) {}

  void backward() const {
    const Tensor out = run();
    if (const Tensor total = sum(out * weights_for(out)); total.requires_grad()) {
      total.backward();
    }
  }

  /// The slope along one element of `parameter`, which it leaves as it was.
  template <class T>
  double slope(const Parameter& parameter, std::size_t element) const {
    constexpr auto step = static_cast<T>(sizeof(T) == sizeof(double) ? 1e-6 : 1e-3);
    const NoGrad no_grad;
    T& value = parameter.mutable_values<T>()[element];
    const T low = value - step;
    const T high = value + step;
    const auto output_at = [&](T moved) {
      const Override there(value, moved);
      return run().copy();  // The output may be a view of the parameter.
    };
    const Tensor rise = output_at(high) - output_at(low);
    return sum(rise * weights_for(rise)).item() / (high - low);
  }

 private:
  static Tensor weights_for(const Tensor& out) {
    return randn(out.shape(), Random(99), out.dtype());
  }

  /// Every run draws the same dropout masks.
  Tensor run() const {
    const Override random(context().random, context().random);
    return function_();
  }

  const std::function<Tensor()>& function_;
};

}  // namespace detail

LOCKSTEP_INLINE GradientError gradient_error(const std::vector<Parameter>& parameters,
                                             const std::function<Tensor()>& function) {
  std::list<detail::Override<Tensor>> earlier_gradients;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Parameter& parameter = parameters[index];
    if (!detail::state_of(parameter).owner.expired() || parameter.frozen()) {
      detail::fail("cannot check the gradient of parameter ", index, " of the list, as it is ",
                   parameter.frozen() ? "frozen" : "sharded");
    }
    earlier_gradients.emplace_front(detail::leaf_of(parameter).gradient, Tensor());
  }
  const detail::WeightedOutput output(function);
  output.backward();
  GradientError worst;
  for (std::size_t index = 0; index < parameters.size(); ++index) {
    const Parameter& parameter = parameters[index];
    const std::vector<double> gradient = parameter.grad().defined()
                                             ? parameter.grad().to_vector()
                                             : std::vector<double>(parameter.numel());
    for (std::size_t element = 0; element < gradient.size(); ++element) {
      const double slope = dispatch(
          parameter.dtype(), [&]<class T>(T) { return output.slope<T>(parameter, element); });
      const double gap = std::abs(gradient[element] - slope);
      const double error = std::isnan(gap) ? std::numeric_limits<double>::infinity() : gap;
      if (error > worst.error) {
        worst = {error, index, element, gradient[element], slope};
      }
    }
  }
  return worst;
}

LOCKSTEP_INLINE void check_gradients(const std::vector<Parameter>& parameters,
                                     const std::function<Tensor()>& function,
                                     std::optional<double> tolerance) {
  double usual = 1e-5;
  for (const Parameter& parameter : parameters) {
    usual = parameter.dtype() == DType::float32 ? 1e-2 : usual;
  }
  const GradientError worst = gradient_error(parameters, function);
  if (worst.error > tolerance.value_or(usual)) {
    detail::fail("backward gives element ", worst.element, " of parameter ", worst.parameter,
                 " of the list a gradient of ", worst.backward, ", but finite differences give ",
                 worst.numerical, ", and the tolerance is ", tolerance.value_or(usual));
  }
}

}  // namespace lockstep
