#pragma once

// Which changes a resume may make to its run.

#include "trainer/job/job.hpp"
#include "trainer/run/run_folder.hpp"

namespace lockstep::trainer {

/// The record that the job starts with. It refuses a run that would replace its own inputs, or
/// resume a checkpoint of another model, data or recipe.
RunRecord starting_record(const Job& job, RunFolder& folder);

}  // namespace lockstep::trainer
