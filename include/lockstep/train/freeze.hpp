#pragma once

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "lockstep/nn/module.hpp"

namespace lockstep {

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

/// Freezes the parameters that `glob` matches. It is an error if there are none.
inline void freeze_matching(const Module& model, const std::string& glob) {
  const std::vector<Named<Parameter>> all = model.named_parameters();
  bool found = false;
  for (const auto& [name, parameter] : all) {
    if (matches_glob(glob, name)) {
      parameter.freeze();
      found = true;
    }
  }
  if (!found) {
    throw UnmatchedGlob(glob + " matches no parameter. " +
                        (all.empty() ? "The model has none"
                                     : "They have names such as " + all.front().name + " and " +
                                           all[all.size() / 2].name));
  }
}

}  // namespace lockstep
