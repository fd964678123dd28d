#pragma once

// Holding a model's frozen weights in bf16, 8 bits or 4 bits.

#include "lockstep/nn/layers.hpp"

namespace lockstep {

/// Holds the weight of each frozen `Linear` and `Embedding` of `model` as `type`. Call it after
/// adding adapters or freezing, and before sharding. A weight that has not been used yet is packed
/// as it is read or drawn, and never exists in float32.
///
/// bf16 gives the bits that float32 gives on the same values. q8 and q4 multiply in integers. Such
/// a weight cannot be unfrozen, and only its layer can use it; `save_weights` writes its values.
/// Under q4, embeddings and a layer named lm_head take q8, as rounding those costs the most loss.
/// q8 and q4 round the activations to 8 bits too.
///
/// All three need float32 precision. q8 has one scale for each row, and q4 takes 4.25 bits a
/// weight. Both pad rows to a multiple of 64, so they save nothing on a very narrow model.
void quantize_frozen(Module& model, BaseType type);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/quantize.ipp"
#endif
