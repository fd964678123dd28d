#pragma once

#include <charconv>
#include <cstdlib>
#include <string_view>
#include <system_error>

#include "lockstep/comm/launcher.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep {

LOCKSTEP_INLINE std::optional<Launcher> find_launcher() {
  // Open MPI's, MPICH's, Slurm's and PMIx's. An mpirun inside a Slurm job has the last word.
  for (const std::string_view name :
       {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS", "PMIX_RANK"}) {
    const std::string variable(name);
    const char* value = std::getenv(variable.c_str());
    const std::string_view text = value != nullptr ? value : "";
    std::size_t number = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc()) {
      const bool is_rank = name == "PMIX_RANK";
      return Launcher{variable, is_rank ? number + 1 : number, !is_rank};
    }
  }
  return std::nullopt;
}

}  // namespace lockstep
