#pragma once

namespace lockstep::trainer {

/// From now on Ctrl-C, SIGTERM and SIGHUP only ask for a stop. A second Ctrl-C ends the process.
void catch_stop_signals();

bool stop_requested();

}  // namespace lockstep::trainer
