#pragma once

#include "lockstep/dist/detail/layout.hpp"

namespace lockstep::detail {

using Outline = UnitSpec;
inline std::vector<UnitSpec> outline(Module& model) {
  return find_units(model);
}

}  // namespace lockstep::detail
