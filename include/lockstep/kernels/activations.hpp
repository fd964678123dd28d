#pragma once

// Functions of each element on its own. An output may be one of the inputs.

#include <cstddef>

#include "lockstep/core/pool.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail {

/// Only `Function::pow` uses `exponent`.
template <Function F, class T>
void function_forward(double exponent, std::size_t count, const T* x, T* y) {
  parallel_ranges("function", count, 2, [&](Range part) {
    FunctionKernels<T, F>().apply({}, exponent, part.size(), x + part.begin, y + part.begin);
  });
}

/// `kept` is the function's output if `slope_uses_output`, and otherwise its input.
template <Function F, class T>
void function_backward(double exponent, std::size_t count, const T* kept, const T* dy, T* dx) {
  parallel_ranges("function backward", count, 2, [&](Range part) {
    FunctionKernels<T, F>().chain({}, exponent, part.size(), kept + part.begin, dy + part.begin,
                                  dx + part.begin);
  });
}

template <class T>
void activation_forward(std::size_t count, const Gating<T>& gating) {
  parallel_ranges("activation", count, 3, [&](Range part) { kernels<T>().activate(gating, part); });
}

/// The slope needs the same exponential as the value, so it can write the output again for little.
template <class T>
void activation_backward(std::size_t count, const Gating<T>& gating,
                         const GatingGradient<T>& gradient) {
  parallel_ranges("activation backward", count, 4,
                  [&](Range part) { kernels<T>().activate_backward(gating, gradient, part); });
}

}  // namespace lockstep::detail
