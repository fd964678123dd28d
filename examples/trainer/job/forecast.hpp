#pragma once

// The library's forecast for a job's flags, and the choices, refusals and warnings that rest on it.

#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/plan/layouts.hpp"
#include "lockstep/plan/machine.hpp"
#include "trainer/job/job.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {

using Budget = MemoryLimit;

struct JobForecast {
  std::vector<RankBytes> ranks;
  std::size_t resident = 0;  ///< The peak of the one process; under MPI, of the largest.
  std::size_t peak = 0;      ///< That, and its share of the files that are in memory, on tmpfs.
  std::size_t offload_disk = 0;
  std::size_t checkpoint = 0;
  std::size_t out_disk = 0;  ///< The most that --out holds at any moment.
  std::size_t sent = 0;      ///< In a step, by the rank that sends the most.
  StepCosts costs{};         ///< Without the seconds.
};

JobForecast forecast_job(const Job& job);

/// One way to lay out the job's ranks, at the ZeRO stage and shard size that send least among those
/// that fit.
struct LayoutForecast {
  Settings settings;
  JobForecast run;
};

/// Each layout that gives the job's bits. One that fits at no stage is shown at its smallest.
std::vector<LayoutForecast> forecast_layouts(const Job& job, const Budget& budget);

/// The lesser of --memory and this process's share of its machine, on whichever process that is
/// least. Each process must call it, before it reads the data.
Budget process_budget(const Settings& settings, Ranks& processes);

/// Under `--zero auto`, sets the lowest stage that fits, with recomputation if none does without.
void choose_stage(Job& job, const Budget& budget);

/// Says that the job does not fit, and with which flags it would.
std::string misfit_text(const Job& job, const Budget& budget);

/// Chooses the stage, throws if the job does not fit, and warns if --out may fill its disk.
void fit_into(Job& job, const Budget& budget);

/// Throws if one rank could not hold the model's weights.
void require_room(const Job& job);

/// Warns, once in a process, if it has held more than --memory.
void watch_memory(const Settings& settings);

}  // namespace lockstep::trainer
