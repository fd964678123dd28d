// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/comm/mesh.ipp"
#include "lockstep/parallel/detail/divided_model.ipp"
#include "lockstep/parallel/detail/expert_exchange.ipp"
#include "lockstep/parallel/detail/messages.ipp"
#include "lockstep/parallel/detail/outer_loop.ipp"
#include "lockstep/parallel/detail/partition.ipp"
#include "lockstep/parallel/expert_parallel.ipp"
#include "lockstep/parallel/tensor_parallel.ipp"
