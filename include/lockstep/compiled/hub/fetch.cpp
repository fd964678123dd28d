// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/hub/fetch.ipp"
