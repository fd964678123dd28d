#pragma once

// Starting the ranks, as threads or as MPI processes.

#include <functional>

#include "lockstep/train/ranks.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

/// Settles `backend`, `remote` and `world`, and starts MPI if that is the backend.
void choose_backend(Settings& settings);

/// Runs `task` once in each process. If it fails in one, it throws in all.
void on_each_process(const Settings& settings, const std::function<void(Ranks&)>& task);

/// Runs `program` on each rank.
void on_each_rank(const Settings& settings, const std::function<void(Ranks&)>& program);

}  // namespace lockstep::trainer
