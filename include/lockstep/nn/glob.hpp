#pragma once

// Shell patterns for the dotted names of modules and parameters.

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <string>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

/// Whether a dotted name fits a shell pattern, which may leave out whole parts at either end: `h.0`
/// matches transformer.h.0.ln_1.weight.
inline bool matches_glob(const std::string& glob, const std::string& name) {
  const std::array forms{glob, glob + ".*", "*." + glob, "*." + glob + ".*"};
  return std::any_of(forms.begin(), forms.end(), [&](const std::string& form) {
    return ::fnmatch(form.c_str(), name.c_str(), 0) == 0;
  });
}

/// A pattern that names nothing in the model. The message starts with the pattern.
class UnmatchedGlob : public Error {
 public:
  using Error::Error;
};

}  // namespace lockstep::detail
