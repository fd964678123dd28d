#pragma once

// A whole training run from a few options, as the lockstep program makes it: defaults, a forecast
// of memory, a folder that can be resumed, a summary and a report. Needs the target
// lockstep::records.

#include "lockstep/job/job_data.hpp"
#include "lockstep/job/job_memory.hpp"
#include "lockstep/job/run_report.hpp"
#include "lockstep/job/training_run.hpp"
#include "lockstep/train.hpp"
