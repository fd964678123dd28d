#pragma once

// Without islands, every round of micro-batches waits for the slowest host. One island for each
// micro-batch gives the same bits, and lets faster hosts take more. But its gradients do not travel
// during backward, so it is for hosts whose speeds differ.

#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// Times the hosts, and gives the job such islands if they would help. Every rank calls it.
void suit_to_uneven_hosts(Job& job, Ranks& ranks);

}  // namespace lockstep::trainer
