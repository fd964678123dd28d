#include "trainer/forecast/comparison.hpp"

#include <algorithm>
#include <limits>
#include <numeric>
#include <optional>
#include <vector>

#include "trainer/forecast/job_forecast.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/report/numbers.hpp"

namespace lockstep::trainer {
namespace {

using Table = std::vector<std::vector<std::string>>;

std::string layout_flags(const Settings& settings) {
  const Layout& layout = settings.layout;
  return concat(
      "--pipeline ", layout.pipeline, layout.tensor > 1 ? concat(" --tensor ", layout.tensor) : "",
      layout.shard_size > 0 && layout.zero > 0 ? concat(" --shard-size ", layout.shard_size) : "",
      settings.expert_ranks() > 1 ? concat(" --expert-ranks ", layout.expert_ranks) : "",
      " --zero ", layout.zero);
}

/// Of a step, if all the ranks shared its arithmetic evenly.
double compute_seconds(const Job& job) {
  constexpr double assumed_flops = 1e11;  // Of one rank.
  const double flops =
      6 * static_cast<double>(job.parameters) * static_cast<double>(job.batches->tokens(0));
  return job.settings.paper.compute_seconds.value_or(
      flops / assumed_flops / static_cast<double>(job.settings.layout.world));
}

/// Adds a row for `run` to `list` and to `table`. Returns the seconds of its step, if it fits.
std::optional<double> add_row(const Job& job, const std::string& flags, JobForecast run,
                              const MemoryLimit& budget, OrderedJson& list, Table& table) {
  run.costs.compute_seconds = compute_seconds(job);
  run.costs.send_seconds =
      static_cast<double>(run.sent) / static_cast<double>(job.settings.paper.bandwidth.value_or(1));
  const double seconds = run.costs.seconds();
  const double bubble =
      pipeline_bubble(static_cast<std::size_t>(run.costs.mesh.pipeline), run.costs.rounds());
  const bool fits = run.peak <= budget.bytes;
  list.push_back({{"flags", flags},
                  {"peak_bytes", run.peak},
                  {"fits", fits},
                  {"sent", run.sent},
                  {"bubble", bubble},
                  {"step_seconds", seconds}});
  table.push_back({flags, size_text(run.peak), size_text(run.sent),
                   fixed_text(100 * bubble, 1) + "%",
                   fits ? fixed_text(seconds, 3) + " s" : "does not fit"});
  return fits ? std::optional(seconds) : std::nullopt;
}

}  // namespace

std::string compare_layouts(const Job& job, const MemoryLimit& budget, OrderedJson& answer) {
  const Settings& settings = job.settings;
  Table rows{{"layout", "memory", "sent/step", "bubble", "step"}};
  std::optional<double> quickest;
  answer["recommended"] = OrderedJson();
  for (const LayoutForecast& layout : forecast_layouts(job, budget)) {
    const std::string flags = layout_flags(layout.settings);
    const std::optional<double> seconds =
        add_row(job, flags, layout.run, budget, answer["layouts"], rows);
    if (seconds && (!quickest || seconds < quickest)) {
      quickest = seconds;
      answer["recommended"] = flags;
    }
  }
  const std::size_t slices =
      std::gcd(sizes_of(job.model.config).key_value_heads, settings.layout.world);
  const bool could_split = settings.layout.slice_count() == 1 && slices > 1 &&
                           !job.settings.adapts() && !job.classifies();
  return concat(
      "\nLayouts that give the same bits, without overlap",
      settings.paper.compute_seconds ? ""
                                     : ", if a rank computes 100 GFLOP/s (see --compute-seconds)",
      ":\n\n", table_text(rows), "\nOne rank alone would take ",
      fixed_text(compute_seconds(job) * static_cast<double>(settings.layout.world), 3), " s\n",
      could_split ? concat("\nTo compare --tensor too, which changes the rounding, add --slices ",
                           slices, '\n')
                  : "",
      quickest ? "\nThe quickest that fits is " + answer["recommended"].get<std::string>() + '\n'
               : "\nNone fits without saving memory in other ways\n");
}

std::string compare_islands(const Job& job, const MemoryLimit& budget, OrderedJson& answer) {
  answer["recommended_recipe"] = OrderedJson();
  const std::size_t world = job.settings.layout.world;
  if (job.settings.islands() != 0 || job.settings.batching.batch < world) {
    return "";
  }
  double quickest = std::numeric_limits<double>::infinity();
  for (const OrderedJson& layout : answer["layouts"]) {
    quickest = layout["fits"] ? std::min<double>(quickest, layout["step_seconds"]) : quickest;
  }
  Settings settings = job.settings;
  settings.layout = {
      .world = world, .remote = settings.layout.remote, .slices = settings.layout.slice_count()};
  settings.sharding.islands = world;
  settings.batching.micro_batch =
      std::min(settings.batching.micro_batch, settings.batching.batch / world);
  Job whole = job;
  whole.settings = settings;
  Forecaster forecaster(whole);
  Table rows{{"recipe", "memory", "sent/step", "bubble", "step"}};
  const auto consider = [&](const std::string& more) {
    const std::string flags =
        concat("--islands ", world, " --micro-batch ", settings.batching.micro_batch, more);
    const std::optional<double> seconds =
        add_row(job, flags, forecaster(settings), budget, answer["recipes"], rows);
    if (seconds && *seconds < 0.8 * quickest) {
      quickest = *seconds;
      answer["recommended_recipe"] = flags;
    }
  };
  consider("");
  if (settings.precision() == "fp32") {
    settings.sharding.compress = true;
    consider(" --compress int8");
    if (const std::size_t period =
            std::min(DiLoCoOptions{}.sync_every, settings.loop.steps / least_outer_steps);
        period > 1) {
      settings.optimizer.diloco = {.sync_every = period};
      consider(concat(" --sync-every ", period, " --compress int8"));
    }
  }
  const OrderedJson& best = answer["recommended_recipe"];
  return concat(
      "\nIslands send less. They change the rounding, and --sync-every changes the training:\n\n",
      table_text(rows),
      best.is_null() ? "\nNone would save a fifth of the time\n"
                     : "\nIf the result may change, it is quicker still to give " +
                           best.get<std::string>() + ", and no other layout\n");
}

}  // namespace lockstep::trainer
