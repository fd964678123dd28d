#pragma once

// Arithmetic on single numbers that reach the weights.

#include <cmath>

#include "lockstep/core/unfused.hpp"

namespace lockstep::detail::portable {

using std::cos;
using std::exp;
using std::log;
using std::pow;
using std::sin;
using std::tanh;

}  // namespace lockstep::detail::portable
