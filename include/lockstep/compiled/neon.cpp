// A part of the library lockstep::compiled.

#include "lockstep/kernels/simd/neon.hpp"

#ifdef __aarch64__
namespace lockstep::detail {
template const Kernels<float>& neon_kernels();
template const Kernels<double>& neon_kernels();
}  // namespace lockstep::detail
#endif
