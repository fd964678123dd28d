#pragma once

// Scalar functions for values that affect the weights. The C library's differ in the last bit from
// one system and CPU to the next; these are the kernels' own, and do not.

#include "lockstep/core/unfused.hpp"
#include "lockstep/kernels/dispatch.hpp"

namespace lockstep::detail::portable {

template <Function F>
double evaluate(double x, double exponent = 0) {
  FunctionKernels<double, F>().apply({}, exponent, 1, &x, &x);
  return x;
}

inline double exp(double x) {
  return evaluate<Function::exp>(x);
}

inline double log(double x) {
  return evaluate<Function::log>(x);
}

inline double pow(double x, double exponent) {
  return evaluate<Function::pow>(x, exponent);
}

inline double sin(double x) {
  return evaluate<Function::sin>(x);
}

inline double cos(double x) {
  return evaluate<Function::cos>(x);
}

inline double tanh(double x) {
  return evaluate<Function::tanh>(x);
}

}  // namespace lockstep::detail::portable
