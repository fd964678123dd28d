// A part of the library lockstep::compiled.

#include "lockstep/kernels/simd/baseline.hpp"

namespace lockstep::detail {
template const Kernels<float>& baseline_kernels();
template const Kernels<double>& baseline_kernels();
}  // namespace lockstep::detail
