#pragma once

#include <cstddef>

#include "checkpoints.hpp"
#include "journal.hpp"
#include "meter.hpp"
#include "replica.hpp"

namespace lockstep::trainer {

struct Ending {
  std::size_t step = 0;      ///< The last one that was done.
  bool interrupted = false;  ///< By a signal.
};

/// Trains from after step `done` to the end, to --stop-after or to a signal, and saves.
Ending run_steps(Replica& replica, std::size_t done, Checkpoints& checkpoints, Journal& journal,
                 Meter& meter);

}  // namespace lockstep::trainer
