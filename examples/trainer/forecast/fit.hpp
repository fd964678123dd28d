#pragma once

// Fitting a job into its memory, and saying what would fit if it does not.

#include <string>

#include "lockstep/plan/machine.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// The lesser of --memory and of this process's share of the machine's memory, in whichever process
/// has the least. Every process must call it, before the data is read.
MemoryLimit memory_budget(const Settings& settings, Ranks& processes);

/// Says that the job does not fit, and with which options it would.
std::string misfit_text(const Job& job, const MemoryLimit& budget);

/// Under --zero auto, sets the lowest stage that fits, with recomputation if none does
/// without.
void choose_stage(Job& job, const MemoryLimit& budget);

/// Chooses the stage, and throws if the job does not fit in memory or on its disk.
void fit_into(Job& job, const MemoryLimit& budget);

/// For a job with no data: throws if one rank could not hold the model's weights.
void require_room(const Job& job);

}  // namespace lockstep::trainer
