#pragma once

// Functions of each element on its own.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <string_view>
#include <type_traits>

#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/kernels/activations.hpp"

namespace lockstep {

/// The two forms of GELU: the exact one, and the approximation that GPT-2 uses.
enum class Gelu : std::uint8_t { erf, tanh };

namespace detail {

/// What a function's slope is computed from. Backward keeps only that.
enum class Keep : std::uint8_t { input, output };

/// An op from `value(x)` and `chain(kept, gradient)`, which both work on vectors.
template <class Value, class Chain>
Tensor elementwise(std::string_view op, const Tensor& x, Keep keep, Value value, Chain chain) {
  require_float(op, x);
  const Tensor out = empty_like(x);
  dispatch(x.dtype(), [&]<class T>(T) {
    const auto body = [value](Vec<T> from, Vec<T>& to) { to = value(from); };
    each(x.numel(), body, read<T>(x), write_only(write<T>(out)));
  });
  const Tensor kept = keep == Keep::input ? x.detach() : out;
  return record(out, {x}, [kept, chain](const Tensor& gradient, Gradients& inputs) {
    const Tensor result = reuse(gradient);
    dispatch(kept.dtype(), [&]<class T>(T) {
      const auto body = [chain](Vec<T> at, Vec<T> from, Vec<T>& to) { to = chain(at, from); };
      each(kept.numel(), body, read<T>(kept), read<T>(gradient), write_only(write<T>(result)));
    });
    inputs.add(0, result);
  });
}

template <template <class> class Curve>
Tensor activation(std::string_view op, const Tensor& x) {
  return elementwise(
      op, x, Keep::input, []<class V>(V at) { return Curve<ScalarOf<V>>::value(at); },
      []<class V>(V at, V gradient) { return gradient * Curve<ScalarOf<V>>::slope(at); });
}

/// Applies a function that has no vector form.
template <Vector V, class Function>
V by_lanes(V x, Function function) {
  for (std::size_t lane = 0; lane < lanes<ScalarOf<V>>; ++lane) {
    x[lane] = function(ScalarOf<V>{x[lane]});
  }
  return x;
}

template <Vector V>
V power(V x, double exponent) {
  if (exponent == 1 || exponent == 2) {
    return exponent == 1 ? x : x * x;
  }
  return by_lanes(x, [=]<class T>(T base) { return std::pow(base, static_cast<T>(exponent)); });
}

}  // namespace detail

inline Tensor relu(const Tensor& x) {
  return detail::elementwise(
      "relu", x, detail::Keep::output, []<class V>(V at) { return at < 0 ? V{} : at; },
      []<class V>(V out, V gradient) { return out <= 0 ? V{} : gradient; });
}

inline Tensor tanh(const Tensor& x) {
  return detail::elementwise(
      "tanh", x, detail::Keep::output, [](auto at) { return detail::tanh(at); },
      [](auto out, auto gradient) { return gradient * (1 - out * out); });
}

inline Tensor sigmoid(const Tensor& x) {
  return detail::elementwise(
      "sigmoid", x, detail::Keep::output, [](auto at) { return detail::sigmoid(at); },
      [](auto out, auto gradient) { return gradient * out * (1 - out); });
}

inline Tensor silu(const Tensor& x) {
  return detail::activation<detail::SiluCurve>("silu", x);
}

inline Tensor gelu(const Tensor& x, Gelu form = Gelu::erf) {
  return form == Gelu::erf ? detail::activation<detail::GeluErfCurve>("gelu", x)
                           : detail::activation<detail::GeluTanhCurve>("gelu", x);
}

inline Tensor exp(const Tensor& x) {
  return detail::elementwise(
      "exp", x, detail::Keep::output, [](auto at) { return detail::exp(at); },
      [](auto out, auto gradient) { return gradient * out; });
}

inline Tensor log(const Tensor& x) {
  return detail::elementwise(
      "log", x, detail::Keep::input,
      [](auto at) { return detail::by_lanes(at, [](auto value) { return std::log(value); }); },
      [](auto at, auto gradient) { return gradient / at; });
}

inline Tensor sqrt(const Tensor& x) {
  return detail::elementwise(
      "sqrt", x, detail::Keep::output, [](auto at) { return detail::sqrt(at); },
      [](auto out, auto gradient) { return gradient / (2 * out); });
}

inline Tensor pow(const Tensor& x, double exponent) {
  return detail::elementwise(
      "pow", x, detail::Keep::input, [exponent](auto at) { return detail::power(at, exponent); },
      [exponent]<class V>(V at, V gradient) {
        const auto factor = static_cast<detail::ScalarOf<V>>(exponent);
        return exponent == 0 ? V{} : gradient * factor * detail::power(at, exponent - 1);
      });
}

/// Its slope at 0 is taken to be 0.
inline Tensor abs(const Tensor& x) {
  return detail::elementwise(
      "abs", x, detail::Keep::input, [](auto at) { return detail::abs(at); },
      []<class V>(V at, V gradient) { return at == 0 ? V{} : (at < 0 ? -gradient : gradient); });
}

}  // namespace lockstep
