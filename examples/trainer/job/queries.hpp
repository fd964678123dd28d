#pragma once

// The records that `predict` and `eval --generate` answer.

#include <vector>

#include "lockstep/records/queries.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// As `reading_options`, but --prompt-column needs no --answer-column.
DatasetOptions query_options(const Settings& settings);

/// Every record of --data, in order.
std::vector<Query> queries_of(const Settings& settings);

}  // namespace lockstep::trainer
