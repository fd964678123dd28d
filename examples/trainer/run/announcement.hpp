#pragma once

// What a run says before it starts: the model, the data as the model gets it, and what looks amiss.

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

void announce_run(const Job& job);

}  // namespace lockstep::trainer
