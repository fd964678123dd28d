// A unit of the library lockstep::compiled.

#define LOCKSTEP_COMPILED 1

#include "lockstep/kernels/attention.ipp"
#include "lockstep/kernels/convert.ipp"
#include "lockstep/kernels/convolution.ipp"
#include "lockstep/kernels/fold.ipp"
#include "lockstep/kernels/gemm.ipp"
#include "lockstep/kernels/integer_gemm.ipp"
#include "lockstep/kernels/packed.ipp"
