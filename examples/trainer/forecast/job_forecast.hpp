#pragma once

// A job's memory, disk and traffic, predicted from a dry run.

#include <cstddef>
#include <vector>

#include "lockstep/plan/fit.hpp"
#include "lockstep/plan/forecast.hpp"
#include "lockstep/plan/layouts.hpp"
#include "lockstep/plan/machine.hpp"
#include "lockstep/train/rank_figures.hpp"
#include "trainer/forecast/pass_planner.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

struct JobForecast {
  std::vector<RankBytes> ranks;
  std::size_t resident = 0;  ///< The peak of the one process; under MPI, of the largest.
  std::size_t peak = 0;      ///< That, and its share of the files that are in memory, on tmpfs.
  std::size_t offload_disk = 0;
  std::size_t checkpoint = 0;
  std::size_t out_disk = 0;  ///< The most that the run's folder holds at any moment.
  std::size_t sent = 0;      ///< In a step, by the rank that sends the most.
  StepCosts costs{};         ///< Without the seconds.
};

/// Stands in advice for a folder on a disk.
inline constexpr const char* some_disk = "DIR";

MemoryChoices choices_of(const Settings& settings);
Settings with_choices(Settings settings, const MemoryChoices& choices);

/// Forecasts one job under many sets of options.
class Forecaster {
 public:
  explicit Forecaster(const Job& job, bool search = true) : job_(job), planner_(job, search) {}

  JobForecast operator()(const Settings& settings);
  Fit first_fit(const Settings& settings, const std::vector<MemoryChoices>& ways,
                const MemoryLimit& budget);

 private:
  std::size_t data_bytes(const Settings& settings) const;

  /// A checkpoint is complete before the oldest goes, and the exported model is beside them.
  static std::size_t out_bytes(const Forecast& run, const Settings& settings);

  const Job& job_;
  PassPlanner planner_;
};

JobForecast forecast_job(const Job& job);

/// One way to lay out the job's ranks, at the ZeRO stage and shard size that send least among those
/// that fit.
struct LayoutForecast {
  Settings settings;
  JobForecast run;
};

/// Each layout that gives the job's bits. One that fits at no stage is shown at its smallest.
std::vector<LayoutForecast> forecast_layouts(const Job& job, const MemoryLimit& budget);

}  // namespace lockstep::trainer
