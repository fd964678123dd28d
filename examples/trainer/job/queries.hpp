#pragma once

// The records that `predict` and `eval --generate` answer.

#include <vector>

#include "lockstep/records/queries.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// Every record of --data, in order. --prompt-column needs no --answer-column.
std::vector<Query> queries_of(const Settings& settings);

}  // namespace lockstep::trainer
