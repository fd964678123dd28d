// A part of the library lockstep::compiled.

#include "lockstep/kernels/simd/avx2.hpp"

#ifdef __x86_64__
namespace lockstep::detail {
template const Kernels<float>& avx2_kernels();
template const Kernels<double>& avx2_kernels();
}  // namespace lockstep::detail
#endif
