// A part of the library lockstep::compiled: every kernel, for every instruction set.

#undef LOCKSTEP_COMPILED
#undef LOCKSTEP_COMPILED_KERNELS

#include "lockstep/kernels/dispatch.hpp"

template struct lockstep::detail::Kernels<float>;
template struct lockstep::detail::Kernels<double>;
