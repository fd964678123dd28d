#pragma once

// A process that a supervisor has started; see supervisor.hpp. In any other process, and in any
// worker but the first, the functions that tell the supervisor something do nothing.

#include <optional>
#include <string>
#include <vector>

#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// Starts a worker's command line. Alone, it asks for `program_version`. After it, the first
/// worker has the address of its lifeline, and the rest have "other".
inline constexpr const char* worker_argument = "--worker";

/// Tells builds of one release apart too, by the sources that are built in.
const std::string& program_version();

/// Joins the job and starts the heartbeat. Returns the flags of `train`, which only the first
/// worker knows so far, or nothing if the call only asked for the version.
std::optional<Flags> become_worker(const std::vector<std::string>& arguments);

bool is_worker();

/// From here on, starting the run again takes this flag.
void restart_with(const std::string& flag, const std::string& value = "true");

/// From here on, a stop has something to save.
void tell_training();

/// Whether the supervisor wants the run saved and stopped, to start it on more machines.
bool pause_requested();

/// The run has stopped and saved, but the user did not ask for that, so it is to go on.
void tell_paused();

/// The supervisor prints the error, and exits with the status.
void tell_ending(int status, const std::string& error);

}  // namespace lockstep::trainer
