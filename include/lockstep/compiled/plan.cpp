// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/plan/plan.ipp"
#include "lockstep/plan/dry_rank.ipp"
#include "lockstep/plan/dry_transport.ipp"
#include "lockstep/plan/fit.ipp"
#include "lockstep/plan/forecast.ipp"
#include "lockstep/plan/layouts.ipp"
#include "lockstep/plan/machine.ipp"
#include "lockstep/plan/paper.ipp"
#include "lockstep/plan/turns.ipp"
