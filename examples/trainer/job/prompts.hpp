#pragma once

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// Reads GRPO's data, and holds some out. In `job.data` each prompt is an example with no answer.
void read_prompts(Job& job);

}  // namespace lockstep::trainer
