#pragma once

#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/glob.hpp"
#include "lockstep/train/freeze.hpp"

namespace lockstep {

LOCKSTEP_INLINE void freeze_matching(const Module& model, const std::string& glob) {
  const std::vector<Named<Parameter>> all = model.named_parameters();
  bool found = false;
  for (const auto& [name, parameter] : all) {
    if (detail::matches_glob(glob, name)) {
      parameter.freeze();
      found = true;
    }
  }
  if (!found) {
    throw detail::UnmatchedGlob(glob + " matches no parameter. " +
                                (all.empty() ? "The model has none"
                                             : "They have names such as " + all.front().name +
                                                   " and " + all[all.size() / 2].name));
  }
}

}  // namespace lockstep
