// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/optim/adafactor.ipp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/optim/adamw8.hpp"
#include "lockstep/optim/moving_average.ipp"
#include "lockstep/optim/optimizer.ipp"
#include "lockstep/optim/placement.ipp"
#include "lockstep/optim/rmsprop.ipp"
#include "lockstep/optim/sgd.ipp"

namespace lockstep::detail {

template class GroupsOf<AdafactorRule>;
template class GroupsOf<AdamWRule>;
template class GroupsOf<AdamW8Rule>;
template class GroupsOf<SgdRule>;

}  // namespace lockstep::detail
