#pragma once

// The peak resident memory of a whole process, and the choices and refusals that rest on it.

#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/plan/machine.hpp"
#include "trainer/job/job.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {

using Budget = detail::MemoryLimit;

struct Forecast {
  std::vector<RankBytes> ranks;
  std::size_t peak = 0;  ///< Of the one process; under MPI, of the largest.
};

Forecast forecast(const Job& job, const Settings& settings);

/// The lesser of --memory and this process's share of its machine, on whichever process that is
/// least. Each process must call it, before it reads the data.
Budget process_budget(const Settings& settings, Ranks& processes);

/// Under `--zero auto`, sets the lowest stage that fits, with recomputation if none does without.
void choose_stage(Job& job, const Budget& budget);

/// Says that the job does not fit, and with which flags it would.
std::string misfit_text(const Job& job, const Budget& budget);

/// Chooses the stage, and throws if the job does not fit.
void fit_into(Job& job, const Budget& budget);

/// Throws if one rank could not hold the model's weights.
void require_room(const Job& job);

}  // namespace lockstep::trainer
