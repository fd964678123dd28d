// A part of the library lockstep::compiled.

#include "lockstep/kernels/simd/avx512.hpp"

#ifdef __x86_64__
namespace lockstep::detail {
template const Kernels<float>& avx512_kernels();
template const Kernels<double>& avx512_kernels();
}  // namespace lockstep::detail
#endif
