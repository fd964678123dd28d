#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/integer_gemm.hpp"
#include "lockstep/nn/matmul.hpp"

namespace lockstep {

LOCKSTEP_INLINE void set_matmul(Module& model, Matmul matmul) {
  for (const Named<Module*>& module : detail::named_modules(model)) {
    if (auto* const layer = dynamic_cast<Linear*>(module.value)) {
      layer->matmul_ = {matmul, matmul == Matmul::fp32 ? nullptr : detail::integer_gemm};
    }
  }
}

}  // namespace lockstep
