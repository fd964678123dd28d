#pragma once

// The tables of `plan --bandwidth`: how long a step would take in each way of using the ranks.

#include <string>

#include "lockstep/plan/machine.hpp"
#include "trainer/job/job.hpp"
#include "trainer/report/json_text.hpp"

namespace lockstep::trainer {

/// Adds each layout and the quickest that fits to `answer`, and returns the same as text.
std::string compare_layouts(const Job& job, const MemoryLimit& budget, OrderedJson& answer);

/// Does so for recipes with islands, after `compare_layouts`. They change the result, so the
/// mildest is recommended unless another is much quicker.
std::string compare_islands(const Job& job, const MemoryLimit& budget, OrderedJson& answer);

}  // namespace lockstep::trainer
