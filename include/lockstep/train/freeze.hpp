#pragma once

#include <string>

#include "lockstep/nn/module.hpp"

namespace lockstep {

/// Freezes the parameters that `glob` matches. It is an error if there are none.
void freeze_matching(const Module& model, const std::string& glob);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/freeze.ipp"
#endif
