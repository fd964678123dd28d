// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/nn/adapter_base.ipp"
#include "lockstep/nn/adapters.ipp"
#include "lockstep/nn/buffer_updates.ipp"
#include "lockstep/nn/chain.ipp"
#include "lockstep/nn/containers.ipp"
#include "lockstep/nn/dry_run.ipp"
#include "lockstep/nn/footprint.ipp"
#include "lockstep/nn/gradient_check.ipp"
#include "lockstep/nn/layers.ipp"
#include "lockstep/nn/module.ipp"
#include "lockstep/nn/normalization.ipp"
#include "lockstep/nn/packed_words.ipp"
#include "lockstep/nn/parameter.ipp"
#include "lockstep/nn/quantize.ipp"
#include "lockstep/nn/recurrent.ipp"
#include "lockstep/nn/side_loss.ipp"
#include "lockstep/nn/split_layers.ipp"
#include "lockstep/nn/tensor_parallel.ipp"
#include "lockstep/nn/token_rows.ipp"
#include "lockstep/nn/transformer.ipp"
