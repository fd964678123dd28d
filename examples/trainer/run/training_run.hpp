#pragma once

// One rank's whole run, from building the model to the closing sample. The loop itself is
// `Trainer`.

#include <cstddef>

#include "lockstep/train/trace.hpp"
#include "lockstep/train/trainer.hpp"
#include "trainer/run/run_writer.hpp"

namespace lockstep::trainer {

/// Returns the steps that are done.
std::size_t resume(Trainer& trainer, const Job& job, const RunFolder& folder, bool first);

/// Resumes, trains until the last step or a stop signal, saves the model, validates it and draws a
/// sample. Every rank must call it. Rank 0 gives any `trace`, and only its summary is whole.
RunSummary run_training(const Job& job, const RunFolder& folder, RunWriter& writer,
                        TraceFile* trace, Ranks& ranks);

}  // namespace lockstep::trainer
