#pragma once

#include <cstddef>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/io/output.hpp"
#include "trainer/job/job.hpp"
#include "trainer/report/progress.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/run/events.hpp"

namespace lockstep::trainer {

/// What the first rank tells of each step: a line of the log, an event for TensorBoard, and the
/// progress.
class Journal {
 public:
  /// Continues after step `done`, dropping the lines of later steps, which a killed run leaves.
  Journal(const Job& job, const std::filesystem::path& folder, std::size_t done);

  /// Goes on in the copy of the log that `folder` has.
  void move_to(const std::filesystem::path& folder);

  /// Adds to the last line a validation that a stop had cut short, and a resume has now done.
  void complete(const TrainResult& result);

  void record(const StepRecord& step);

  /// Returns once the log would survive a power cut.
  void sync() const;

  /// Ends the progress, and fills in the loss, the skipped steps and the time and size of a step.
  void close(RunSummary& summary);

 private:
  static constexpr std::size_t warming_steps = 2;
  static constexpr std::size_t most_times = 65536;

  static double median(std::vector<double> values);
  std::string line_of(const StepRecord& step) const;

  /// Keeps the log's first bytes, and adds `more`. The file is replaced and not cut short, since a
  /// backup may be a hard link to it.
  void reopen(std::size_t kept, const std::string& more = "");

  void start_progress(std::size_t done);
  void count(const StepRecord& step);

  const Job& job_;
  std::filesystem::path path_;
  std::optional<OutputFile> log_;
  std::optional<EventFile> events_;
  std::optional<Progress> progress_;
  StepRecord last_;
  std::size_t skipped_ = 0;
  std::size_t tied_steps_ = 0;      // The latest ones of GRPO, in which no answer beat another.
  std::optional<double> val_loss_;  // The latest.
  Metrics first_metrics_;
  std::size_t timed_ = 0;
  std::size_t tokens_ = 0;     // Of the timed steps.
  std::vector<double> times_;  // Of the latest steps, as a ring.
};

}  // namespace lockstep::trainer
