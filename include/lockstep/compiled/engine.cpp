// A part of the library lockstep::compiled.

#define LOCKSTEP_DEFINE_ENTRY_POINTS
#ifndef LOCKSTEP_COMPILED_KERNELS
#define LOCKSTEP_COMPILED_KERNELS
#endif

#include "lockstep/lockstep.hpp"
