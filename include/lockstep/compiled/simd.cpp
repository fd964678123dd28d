// A unit of the library lockstep::compiled: every kernel, for every instruction set.

#undef LOCKSTEP_COMPILED

#include "lockstep/kernels/dispatch.hpp"

template struct lockstep::detail::Kernels<float>;
template struct lockstep::detail::Kernels<double>;

#define LOCKSTEP_DETAIL_FUNCTION(name)                                                        \
  template struct lockstep::detail::FunctionKernels<float, lockstep::detail::Function::name>; \
  template struct lockstep::detail::FunctionKernels<double, lockstep::detail::Function::name>
LOCKSTEP_DETAIL_FUNCTION(relu);
LOCKSTEP_DETAIL_FUNCTION(tanh);
LOCKSTEP_DETAIL_FUNCTION(sigmoid);
LOCKSTEP_DETAIL_FUNCTION(exp);
LOCKSTEP_DETAIL_FUNCTION(log);
LOCKSTEP_DETAIL_FUNCTION(sqrt);
LOCKSTEP_DETAIL_FUNCTION(pow);
LOCKSTEP_DETAIL_FUNCTION(abs);
LOCKSTEP_DETAIL_FUNCTION(sin);
LOCKSTEP_DETAIL_FUNCTION(cos);
#undef LOCKSTEP_DETAIL_FUNCTION
