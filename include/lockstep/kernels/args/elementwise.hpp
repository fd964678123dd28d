#pragma once

#include <cstddef>
#include <cstdint>

#include "lockstep/core/random.hpp"

namespace lockstep::detail {

enum class Arithmetic : std::uint8_t { add, subtract, multiply, divide };

/// An array, or one number that stands for every element.
template <class T>
struct Term {
  const T* data = nullptr;
  bool repeated = false;
};

enum class Function : std::uint8_t { relu, tanh, sigmoid, exp, log, sqrt, pow, abs, sin, cos };

/// Names a function to a kernel. It is a type, so that a program compiles only those that it calls.
template <Function>
struct FunctionTag {};

/// Whether a function's slope is computed from its output. Otherwise it needs the input.
constexpr bool slope_uses_output(Function function) {
  return function <= Function::exp || function == Function::sqrt;
}

/// The activations that are x times a gate between 0 and 1.
enum class Activation : std::uint8_t { silu, gelu_tanh, gelu_erf };

/// output = activation(input), times `up` if there is one. Backward may leave `output` null.
template <class T>
struct Gating {
  Activation activation = Activation::silu;
  const T* input = nullptr;
  const T* up = nullptr;
  T* output = nullptr;
};

template <class T>
struct GatingGradient {
  const T* output = nullptr;
  T* input = nullptr;
  T* up = nullptr;
};

enum class Half : std::uint8_t { bfloat16, float16 };

struct DropoutMask {
  double probability = 0;  ///< Of being dropped, from 0 to 1.
  Random key{};
  std::uint64_t first = 0;  ///< The number of the array's first element under `key`.

  DropoutMask from(std::uint64_t element) const { return {probability, key, first + element}; }
};

/// shift + scale * x, where x is standard normal, or uniform in [0, 1).
struct Distribution {
  bool normal = false;
  double scale = 1;
  double shift = 0;
};

}  // namespace lockstep::detail
