#pragma once

// The footprint of a language model's own loss, from its config.

#include <cstddef>

#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/nn/footprint.hpp"

namespace lockstep {

/// One micro-batch of a language model's loss and its backward pass.
struct Workload {
  std::size_t samples = 1;
  std::size_t context = 1;
  DType dtype = DType::float32;  ///< Of the arithmetic: float32 or float64.
  bool recompute = false;        ///< Whether each block is recomputed.
};

/// Of a model in which every parameter is trained, besides the caller's ids and targets. Given
/// to `plan`, it runs this workload on the model that is planned, which must have this config and
/// dtype.
Footprint footprint(const GPT2Config& config, const Workload& work);

Footprint footprint(const LlamaConfig& config, const Workload& work);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/footprint.ipp"
#endif
