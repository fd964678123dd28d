#pragma once

// A job's memory, disk and traffic, predicted from a dry run.

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "lockstep/plan/fit.hpp"
#include "lockstep/plan/forecast.hpp"
#include "lockstep/plan/layouts.hpp"
#include "lockstep/plan/machine.hpp"
#include "lockstep/train/rank_figures.hpp"
#include "lockstep/train/trace.hpp"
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

/// Whether advice must leave the world size alone.
inline bool world_is_fixed(const JobOptions& options) {
  return options.remote || options.pipeline > 1 || options.tensor > 1 || options.shard_size > 1;
}

inline MemoryChoices choices_of(const JobOptions& options) {
  return {.stage = options.zero,
          .recompute = options.recompute,
          .micro_batch = options.micro_batch,
          .offload = !options.offload.empty() && !is_in_memory(options.offload),
          .thread_ranks = world_is_fixed(options) ? 1 : options.world};
}

inline JobOptions with_choices(JobOptions options, const MemoryChoices& choices) {
  if (choices.offload && !choices_of(options).offload) {
    options.offload = some_disk;
  }
  options.zero = choices.stage;
  options.recompute = choices.recompute;
  options.micro_batch = choices.micro_batch;
  options.world = world_is_fixed(options) ? options.world : choices.thread_ranks;
  return options;
}

/// Forecasts one job under many sets of options.
class Forecaster {
 public:
  explicit Forecaster(const Job& job) : job_(job), planner_(job) {}

  JobForecast operator()(const JobOptions& options) {
    const Passes passes = planner_(options);
    const Forecast& run = passes.run;
    const std::size_t saving = options.out.empty() ? 0 : run.saving;
    JobForecast result{
        .ranks = {},
        .resident = std::max(run.resident + saving + data_bytes(options), job_.data.peak_resident),
        .offload_disk = run.offloaded,
        .checkpoint = run.checkpoint,
        .out_disk = out_bytes(run, options)};
    result.costs = {.world = static_cast<int>(options.world),
                    .mesh = mesh_shape(options),
                    .micro_batches = passes.micro_batches,
                    .slowest_stage = planner_.slowest_stage(options.pipeline)};
    for (const RankPlan& plan : run.ranks) {
      result.sent = std::max(result.sent, plan.sent);
      RankBytes rank{.memory = plan.held, .peak = plan.at_peak.total(), .sent = plan.sent};
      rank.memory.activations = plan.at_peak.activations;
      rank.memory.buffers = plan.at_peak.buffers;
      result.ranks.push_back(rank);
    }
    const bool offloads_to_memory = options.offload != some_disk && is_in_memory(options.offload);
    const std::size_t files = (offloads_to_memory ? result.offload_disk : 0) +
                              (is_in_memory(options.out) ? result.out_disk : 0);
    result.peak = result.resident + ceil_div(files, options.remote ? options.world : 1);
    return result;
  }

  Fit first_fit(const JobOptions& options, const std::vector<MemoryChoices>& ways,
                const MemoryLimit& budget) {
    return lockstep::first_fit(ways, budget.bytes, [&](const MemoryChoices& way) {
      return (*this)(with_choices(options, way)).peak;
    });
  }

 private:
  std::size_t data_bytes(const JobOptions& options) const {
    constexpr std::size_t tokenizer_bytes_a_token = 400;
    const std::size_t trace =
        options.trace.empty() ? 0 : TraceFile::memory(options.remote ? 1 : options.world);
    const auto& tokenizer = job_.model.tokenizer;
    return trace + job_.data.resident_bytes +
           (tokenizer ? tokenizer->vocabulary() * tokenizer_bytes_a_token : 0);
  }

  /// A checkpoint is complete before the oldest goes, and the exported model is beside them.
  static std::size_t out_bytes(const Forecast& run, const JobOptions& options) {
    const std::size_t saves = options.save_every != 0 && !options.resume
                                  ? ceil_div(options.steps, options.save_every)
                                  : options.steps;
    const std::size_t models = options.val_fraction != 0.0 ? 2 : 1;  // With best/.
    return std::min(saves, options.keep_checkpoints + 1) * run.checkpoint + models * run.weights;
  }

  const Job& job_;
  PassPlanner planner_;
};

/// The job must have its data.
inline JobForecast forecast_job(const Job& job) {
  return Forecaster(job)(job.options);
}

/// One way to lay out the job's ranks, at the ZeRO stage and shard size that send least among those
/// that fit.
struct LayoutForecast {
  JobOptions options;
  JobForecast run;
};

/// Each layout that gives the job's bits. One that fits at no stage is shown at its smallest.
inline std::vector<LayoutForecast> forecast_layouts(const Job& job, const MemoryLimit& budget) {
  std::vector<LayoutForecast> layouts;
  Job other = job;
  JobOptions& options = other.options;
  options.slices = options.slice_count();
  for (const MeshShape& shape : mesh_shapes(static_cast<int>(options.world),
                                            static_cast<int>(sizes_of(job.model.config).layers),
                                            static_cast<int>(options.slice_count()))) {
    options.pipeline = static_cast<std::size_t>(shape.pipeline);
    options.tensor = static_cast<std::size_t>(shape.tensor);
    const std::size_t given = job.options.shard_size;
    options.shard_size = given > 0 && options.data_parallel_ranks() % given == 0 ? given : 0;
    Forecaster forecaster(other);
    const auto cost = [&](const JobForecast& run) {
      return std::pair(std::max(run.peak, budget.bytes), run.sent);
    };
    for (options.zero = 0; options.zero <= 3; ++options.zero) {
      JobForecast run = forecaster(options);
      if (options.zero == 0) {
        layouts.push_back({options, std::move(run)});
      } else if (cost(run) < cost(layouts.back().run)) {
        layouts.back() = {options, std::move(run)};
      }
    }
    // Stage 3 gathers the less, the smaller its groups are. Other stages send the same in any.
    LayoutForecast& best = layouts.back();
    const std::size_t data = options.data_parallel_ranks();
    const bool searches = given == 0 && best.options.zero == 3 && best.run.peak <= budget.bytes;
    for (JobOptions hybrid = best.options;
         searches && best.options.shard_size == 0 && ++hybrid.shard_size < data;) {
      if (data % hybrid.shard_size == 0) {
        if (JobForecast run = forecaster(hybrid); cost(run) < cost(best.run)) {
          best = {hybrid, std::move(run)};
        }
      }
    }
  }
  return layouts;
}

}  // namespace lockstep::trainer
