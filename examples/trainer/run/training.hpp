#pragma once

#include <cstddef>

#include "trainer/job/replica.hpp"
#include "trainer/report/meter.hpp"
#include "trainer/run/checkpoints.hpp"
#include "trainer/run/journal.hpp"

namespace lockstep::trainer {

struct Ending {
  std::size_t step = 0;      ///< The last one that was done.
  bool interrupted = false;  ///< By a signal.
};

/// Trains from after step `done` to the end, to --stop-after or to a signal, and saves.
Ending run_steps(Replica& replica, std::size_t done, Checkpoints& checkpoints, Journal& journal,
                 Meter& meter);

}  // namespace lockstep::trainer
