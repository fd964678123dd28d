#pragma once

// The two backends behind one face, so that the training loop is compiled once.

#include <functional>

#include "lockstep/comm/comm.hpp"
#include "trainer/cli/settings.hpp"

namespace lockstep::trainer {

struct EitherBackend {};
using Ranks = Comm<EitherBackend>;

/// Settles `backend` and `world`, and starts MPI if that is the backend.
void choose_backend(Settings& settings);

/// Runs `task` once in each process. If it fails in one, it throws in all.
void on_each_process(const Settings& settings, const std::function<void(Ranks&)>& task);

/// Runs `program` on each rank.
void on_each_rank(const Settings& settings, const std::function<void(Ranks&)>& program);

/// Signals and clocks differ between ranks, but all must act on them at the same step.
struct Wishes {
  bool stop = false;
  bool save = false;
};

/// What any rank wishes. Every rank must call it. It adds nothing to `bytes_sent`.
Wishes any_rank(Ranks& ranks, Wishes mine);

}  // namespace lockstep::trainer
