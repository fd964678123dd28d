#pragma once

// The one place that includes Eigen. GCC 12's AVX-512 intrinsics start from deliberately undefined
// vectors and then warn about them (GCC bug 105593), even from a system header.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#include <Eigen/Core>
#pragma GCC diagnostic pop
#else
#include <Eigen/Core>
#endif
