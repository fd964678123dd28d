#pragma once

// The control groups through which Linux rations a process's memory and processor time.

#include <string>

#include "lockstep/core/light/vector.hpp"

namespace lockstep::detail {

struct Cgroup {
  std::string folder;
  bool version_2 = false;
};

/// This process's cgroups that may have `controller`, and their ancestors, whose limits hold too.
/// `root` is where to look for proc and sys.
LightVector<Cgroup> enclosing_cgroups(const std::string& controller, const std::string& root);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/core/cgroups.ipp"
#endif
