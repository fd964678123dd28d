#pragma once

// What the first rank tells of each step: a line of log.jsonl, and the progress.

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "lockstep/io/output.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

class Journal {
 public:
  /// Continues after step `done`, dropping the lines of later steps, which a killed run leaves.
  /// On every rank but the first it does nothing.
  Journal(const Settings& settings, std::size_t done, bool first_rank);

  void record(const StepRecord& step);

  /// Returns once the log would survive a power cut.
  void sync() const;

  /// Ends the progress, and fills in the loss, the skipped steps and the time and size of a step.
  void close(Summary& summary);

 private:
  void count(const StepRecord& step);

  const Settings& settings_;
  std::optional<OutputFile> log_;
  std::optional<Progress> progress_;
  StepRecord last_;
  std::size_t skipped_ = 0;
  std::optional<double> val_loss_;  // The latest.
  std::size_t timed_ = 0;
  std::size_t tokens_ = 0;     // Of the timed steps.
  std::vector<double> times_;  // Of the latest steps, as a ring.
};

/// Shows `visit` the steps in a log, up to step `last` or the first line that is not whole. Returns
/// the bytes that they take.
std::size_t read_log(const Path& path, std::size_t last,
                     const std::function<void(const StepRecord&)>& visit);

}  // namespace lockstep::trainer
