#include "trainer/forecast/job_forecast.hpp"

#include <algorithm>
#include <tuple>
#include <utility>

#include "lockstep/records/parquet_rows.hpp"
#include "lockstep/train/trace.hpp"

namespace lockstep::trainer {

namespace {

/// What libcurl and its libraries keep resident if the run downloads, as measured on Debian 12.
constexpr std::size_t curl_bytes = std::size_t{6} << 20U;

/// Whether advice must leave the world size alone.
bool world_is_fixed(const Settings& settings) {
  return settings.layout.remote || settings.layout.pipeline > 1 || settings.layout.tensor > 1 ||
         settings.layout.shard_size > 1 || settings.layout.expert_ranks > 1;
}

}  // namespace

MemoryChoices choices_of(const Settings& settings) {
  return {.stage = settings.layout.zero,
          .recompute = settings.build.recompute,
          .micro_batch = settings.batching.micro_batch,
          .offload = !settings.sharding.offload.empty() && !is_in_memory(settings.sharding.offload),
          .thread_ranks = world_is_fixed(settings) ? 1 : settings.layout.world};
}

Settings with_choices(Settings settings, const MemoryChoices& choices) {
  Layout& layout = settings.layout;
  if (choices.offload && !choices_of(settings).offload) {
    settings.sharding.offload = some_disk;
  }
  layout.zero = choices.stage;
  settings.build.recompute = choices.recompute;
  settings.batching.micro_batch = choices.micro_batch;
  layout.world = world_is_fixed(settings) ? layout.world : choices.thread_ranks;
  return settings;
}

JobForecast Forecaster::operator()(const Settings& settings) {
  const Passes passes = planner_(settings);
  const Forecast& run = passes.run;
  const std::size_t saving = settings.out.path.empty() ? 0 : run.saving;
  JobForecast result{.ranks = {},
                     .resident = std::max(run.resident + curl_bytes + saving + data_bytes(settings),
                                          job_.data.peak_resident),
                     .offload_disk = run.offloaded,
                     .checkpoint = run.checkpoint,
                     .out_disk = out_bytes(run, settings)};
  result.costs = {.world = static_cast<int>(settings.layout.world),
                  .mesh = settings.layout.mesh(),
                  .micro_batches = passes.micro_batches,
                  .slowest_stage = planner_.slowest_stage(settings.layout.pipeline)};
  for (const RankPlan& plan : run.ranks) {
    result.sent = std::max(result.sent, plan.sent);
    RankBytes rank{.memory = plan.held, .peak = plan.at_peak.total(), .sent = plan.sent};
    rank.memory.activations = plan.at_peak.activations;
    rank.memory.buffers = plan.at_peak.buffers;
    result.ranks.push_back(rank);
  }
  const bool offloads_to_memory =
      settings.sharding.offload != some_disk && is_in_memory(settings.sharding.offload);
  const std::size_t files = (offloads_to_memory ? result.offload_disk : 0) +
                            (is_in_memory(settings.out.path) ? result.out_disk : 0);
  result.peak =
      result.resident + ceil_div(files, settings.layout.remote ? settings.layout.world : 1);
  return result;
}

Fit Forecaster::first_fit(const Settings& settings, const std::vector<MemoryChoices>& ways,
                          const MemoryLimit& budget) {
  return lockstep::first_fit(ways, budget.bytes, [&](const MemoryChoices& way) {
    return (*this)(with_choices(settings, way)).peak;
  });
}

std::size_t Forecaster::data_bytes(const Settings& settings) const {
  constexpr std::size_t tokenizer_bytes_a_token = 400;
  const std::size_t ranks = settings.layout.remote ? 1 : settings.layout.world;
  // Whatever the data is, Arrow's libraries are resident, and give each thread variables of its
  // own.
  const std::size_t arrow = open_parquet_rows == nullptr
                                ? 0
                                : (std::size_t{27} << 20U) + ranks * (std::size_t{128} << 10U);
  const std::size_t trace = settings.out.trace.empty() ? 0 : TraceFile::memory(ranks);
  const auto& tokenizer = job_.model.tokenizer;
  return arrow + trace + job_.data.resident_bytes +
         (tokenizer ? tokenizer->vocabulary() * tokenizer_bytes_a_token : 0);
}

std::size_t Forecaster::out_bytes(const Forecast& run, const Settings& settings) {
  const std::size_t saves = settings.loop.save_every != 0 && !settings.out.resume
                                ? ceil_div(settings.loop.steps, settings.loop.save_every)
                                : settings.loop.steps;
  const std::size_t models = settings.reading.held_out != 0.0 ? 2 : 1;  // With best/.
  return std::min(saves, settings.loop.keep + 1) * run.checkpoint + models * run.weights;
}

JobForecast forecast_job(const Job& job) {
  return Forecaster(job, /*search=*/false)(job.settings);
}

std::vector<LayoutForecast> forecast_layouts(const Job& job, const MemoryLimit& budget) {
  std::vector<LayoutForecast> layouts;
  Job other = job;
  Settings& settings = other.settings;
  Layout& layout = settings.layout;
  layout.slices = layout.slice_count();
  for (const MeshShape& shape : mesh_shapes(static_cast<int>(layout.world),
                                            static_cast<int>(sizes_of(job.model.config).layers),
                                            static_cast<int>(layout.slice_count()))) {
    if ((job.classifies() || job.teacher) && shape.pipeline > 1) {
      continue;
    }
    layout.pipeline = static_cast<std::size_t>(shape.pipeline);
    layout.tensor = static_cast<std::size_t>(shape.tensor);
    const std::size_t given = job.settings.layout.shard_size;
    layout.shard_size = given > 0 && layout.data_parallel_ranks() % given == 0 ? given : 0;
    Forecaster forecaster(other);
    const auto cost = [&](const JobForecast& run) {
      return std::pair(std::max(run.peak, budget.bytes), run.sent);
    };
    LayoutForecast& best = layouts.emplace_back();
    const auto try_with = [&](int zero, std::size_t shard_size) {
      Settings tried = settings;
      tried.layout.zero = zero;
      tried.layout.shard_size = shard_size;
      JobForecast run = forecaster(tried);
      const bool fits = run.peak <= budget.bytes;
      if (best.run.ranks.empty() || cost(run) < cost(best.run) ||
          (zero == 0 && cost(run) == cost(best.run))) {
        best = {tried, std::move(run)};
      }
      return fits;
    };
    // Stage 1 holds and sends no less than stage 2, and stage 3 sends the most. Stage 0 holds more
    // than stage 2, unless there is only one shard.
    const bool one_shard = layout.data_parallel_ranks() == 1 || layout.shard_size == 1;
    if (try_with(2, layout.shard_size) || one_shard) {
      try_with(0, layout.shard_size);
    }
    if (best.run.peak > budget.bytes && try_with(3, layout.shard_size) && given == 0) {
      // Smaller groups gather less and hold more, so bisect for the smallest that fits.
      std::vector<std::size_t> sizes;
      for (std::size_t size = 1; size < layout.data_parallel_ranks(); ++size) {
        if (layout.data_parallel_ranks() % size == 0) {
          sizes.push_back(size);
        }
      }
      std::ignore =
          std::ranges::partition_point(sizes, [&](std::size_t size) { return !try_with(3, size); });
    }
  }
  return layouts;
}

}  // namespace lockstep::trainer
