#pragma once

#include <map>
#include <string>

#include "lockstep/job/job.hpp"

namespace lockstep::detail {

/// The files, by name, that a run's model gets in place of those of the model that it started from.
inline std::map<std::string, std::string> chat_files(const Job& /*job*/) {
  return {};
}

}  // namespace lockstep::detail
