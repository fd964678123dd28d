#pragma once

// GRPO's rewards: exact match, or the user's command.

#include "lockstep/train/grpo.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// For answers to these prompts. Both arguments must outlive it.
GRPO::Reward reward_for(const Job& job, const Prompts& prompts);

}  // namespace lockstep::trainer
