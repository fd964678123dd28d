#pragma once

// Elementwise ops from a function of single numbers, which is computed in double.

#include <cstddef>
#include <string_view>

#include "lockstep/autograd/ops/support.hpp"
#include "lockstep/core/pool.hpp"

namespace lockstep::detail {

template <class Function, class T, class... Inputs>
void map_arrays(std::size_t count, const Function& function, T* out, const Inputs*... inputs) {
  parallel_ranges("map", count, 4, [&](Range range) {
    const Function local = function;  // No store can alias a local copy.
    for (std::size_t at = range.begin; at < range.end; ++at) {
      out[at] = static_cast<T>(local(static_cast<double>(inputs[at])...));
    }
  });
}

/// `function` of the matching elements of tensors of one shape and type, with no history.
template <class Function, class... Others>
Tensor map_elements(const Function& function, const Tensor& first, const Others&... others) {
  Tensor out = empty_like(first);
  dispatch(first.dtype(), [&]<class T>(T) {
    map_arrays(out.numel(), function, write<T>(out), read<T>(first), read<T>(others)...);
  });
  return out;
}

/// Gives `out`, an elementwise function of `x`, the derivative `slope(x)`.
template <class Slope>
Tensor with_slope(const Tensor& out, const Tensor& x, Slope slope) {
  return record(out, {x}, [kept = x.detach(), slope](const Tensor& gradient, Gradients& inputs) {
    const auto chain = [slope](double at, double upstream) { return upstream * slope(at); };
    inputs.add(0, map_elements(chain, kept, gradient));
  });
}

template <class Value, class Slope>
Tensor mapped(std::string_view op, const Tensor& x, Value value, Slope slope) {
  require_float(op, x);
  return with_slope(map_elements(value, x), x, slope);
}

}  // namespace lockstep::detail
