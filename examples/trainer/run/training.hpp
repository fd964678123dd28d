#pragma once

#include <optional>

#include "lockstep/train/trace.hpp"
#include "trainer/job/job.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/run/recipe.hpp"
#include "trainer/run/run_folder.hpp"

namespace lockstep::trainer {

/// What a process prepares for its ranks. Only the first has the trace.
struct Run {
  Job job;
  Recipe recipe;
  bool resuming = false;
  std::optional<RunFolder> folder;
  std::optional<TraceFile> trace;
};

/// One rank's whole life. The summary is complete on the first.
Summary train_rank(Run& run, Ranks& ranks);

}  // namespace lockstep::trainer
