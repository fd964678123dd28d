#pragma once

#include <cstddef>

#include "lockstep/kernels/dispatch.hpp"
#include "lockstep/models/head_loss.hpp"

namespace lockstep::detail {

/// Logits become limit * tanh(logits / limit).
inline SoftCap soft_cap(double limit) {
  const auto apply = [](double most, DType dtype, std::size_t count, void* values, void* slopes) {
    dispatch(dtype, [&]<class T>(T) {
      T* const logits = static_cast<T*>(values);
      T* const tanhs = static_cast<T*>(slopes);
      const T cap = static_cast<T>(most);
      const T one = 1;
      kernels<T>().combine(Arithmetic::divide, count, {logits}, {&cap, true}, tanhs);
      FunctionKernels<T, Function::tanh>().apply({}, 0, count, tanhs, tanhs);
      kernels<T>().combine(Arithmetic::multiply, count, {tanhs}, {&cap, true}, logits);
      kernels<T>().combine(Arithmetic::multiply, count, {tanhs}, {tanhs}, tanhs);
      kernels<T>().combine(Arithmetic::subtract, count, {&one, true}, {tanhs}, tanhs);
    });
  };
  return {limit, apply};
}

}  // namespace lockstep::detail
