#pragma once

// Stopping a run from outside. Give `stop_requested` as `TrainOptions::should_stop`.

namespace lockstep {

/// From now on Ctrl-C, SIGTERM and SIGHUP only ask for a stop, and SIGPIPE is ignored. A second
/// Ctrl-C ends the process.
void catch_stop_signals();

bool stop_requested();

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/stop_signals.ipp"
#endif
