#pragma once

// Compares what backward gives with central differences, as torch.autograd.gradcheck does. It runs
// the function twice for each element of each parameter, so keep them small.

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "lockstep/autograd/ops/random.hpp"
#include "lockstep/autograd/ops/reduce.hpp"
#include "lockstep/nn/parameter.hpp"

namespace lockstep {

/// The element whose gradient is furthest from its central difference.
struct GradientError {
  double error = 0;           ///< The absolute difference. It is infinite if either is NaN.
  std::size_t parameter = 0;  ///< The place in the list of parameters.
  std::size_t element = 0;    ///< In row-major order.
  double backward = 0;
  double numerical = 0;
};

/// Measures the gradients of `function()`, which may have any shape, with respect to `parameters`.
/// Their values and gradients stay as they were.
GradientError gradient_error(const std::vector<Parameter>& parameters,
                             const std::function<Tensor()>& function);

/// Throws if `gradient_error` is over `tolerance`, which by default is 1e-5, or 1e-2 if any of the
/// parameters is float32.
void check_gradients(const std::vector<Parameter>& parameters,
                     const std::function<Tensor()>& function, std::optional<double> tolerance = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/gradient_check.ipp"
#endif
