#pragma once

// Smooth activations, each as its value and its slope. An output may be one of the inputs.

#include <cstddef>
#include <numbers>

#include "lockstep/kernels/vec.hpp"
#include "lockstep/kernels/vec_math.hpp"

namespace lockstep::detail {

/// x Phi(x), where Phi is the normal distribution function.
template <class T>
struct GeluErfCurve {
  static constexpr T root_half = std::numbers::sqrt2_v<T> / 2;

  static Vec<T> gate(Vec<T> x) { return T{0.5} + T{0.5} * erf(x * root_half); }
  static Vec<T> value(Vec<T> x) { return x * gate(x); }
  static Vec<T> slope(Vec<T> x) {
    return gate(x) + x * exp(T{-0.5} * x * x) * (root_half * std::numbers::inv_sqrtpi_v<T>);
  }
};

/// GPT-2's form, x (1 + tanh(u)) / 2 with u = sqrt(2 / pi) (x + 0.044715 x^3). That is
/// x sigmoid(2u), which is cheaper and keeps its digits for negative x.
template <class T>
struct GeluTanhCurve {
  static constexpr T linear = static_cast<T>(2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi);
  static constexpr T cubic = static_cast<T>(linear * 0.044715);

  static Vec<T> gate(Vec<T> x) { return 1 / (1 + exp(x * (x * x * -cubic - linear))); }
  static Vec<T> value(Vec<T> x) { return x * gate(x); }
  static Vec<T> slope(Vec<T> x) {
    const Vec<T> open = gate(x);
    return open + open * (1 - open) * x * (x * x * (3 * cubic) + linear);
  }
};

/// x sigmoid(x)
template <class T>
struct SiluCurve {
  static Vec<T> value(Vec<T> x) { return x * sigmoid(x); }
  static Vec<T> slope(Vec<T> x) {
    const Vec<T> open = sigmoid(x);
    return open + open * (1 - open) * x;
  }
};

template <template <class> class Curve, class T>
void activation_forward(std::size_t count, const T* input, T* output) {
  const auto body = [](Vec<T> x, Vec<T>& y) { y = Curve<T>::value(x); };
  each(count, body, input, write_only(output));
}

template <template <class> class Curve, class T>
void activation_backward(std::size_t count, const T* input, const T* output_grad, T* input_grad) {
  const auto body = [](Vec<T> x, Vec<T> dy, Vec<T>& dx) { dx = dy * Curve<T>::slope(x); };
  each(count, body, input, output_grad, write_only(input_grad));
}

/// silu(gate) * up
template <class T>
void swiglu_forward(std::size_t count, const T* gate, const T* up, T* output) {
  const auto body = [](Vec<T> g, Vec<T> u, Vec<T>& y) { y = SiluCurve<T>::value(g) * u; };
  each(count, body, gate, up, write_only(output));
}

template <class T>
void swiglu_backward(std::size_t count, const T* gate, const T* up, const T* output_grad,
                     T* gate_grad, T* up_grad) {
  const auto body = [](Vec<T> g, Vec<T> u, Vec<T> dy, Vec<T>& dg, Vec<T>& du) {
    dg = dy * u * SiluCurve<T>::slope(g);
    du = dy * SiluCurve<T>::value(g);
  };
  each(count, body, gate, up, output_grad, write_only(gate_grad), write_only(up_grad));
}

}  // namespace lockstep::detail
