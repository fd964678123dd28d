#pragma once

// Under --hosts only the first process has the files and the run's folder. It makes its job as
// ever, and the others make the same one from what it sends.

#include <memory>

#include "lockstep/data/staging.hpp"
#include "trainer/job/job.hpp"
#include "trainer/run/run_folder.hpp"

namespace lockstep::trainer {

struct JobCopy {
  Job job;
  RunFolder::Outline folder;
  std::unique_ptr<Staging> files;  ///< The job reads these for as long as it runs.
};

/// The first process calls this, while all others call `receive_job`.
void send_job(const Job& job, const RunFolder& folder, Ranks& processes);

JobCopy receive_job(Ranks& processes);

}  // namespace lockstep::trainer
