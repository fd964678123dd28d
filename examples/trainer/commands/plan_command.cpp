// `lockstep plan`: a real run's memory and traffic, or the ZeRO paper's table.

#include <algorithm>
#include <cmath>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/plan/paper.hpp"
#include "lockstep/train/run_migration.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/forecast/comparison.hpp"
#include "trainer/forecast/fit.hpp"
#include "trainer/forecast/job_forecast.hpp"
#include "trainer/job/make_job.hpp"
#include "trainer/report/json_text.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/run/outputs.hpp"
#include "trainer/run/resume.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/processes.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {
namespace {

using Table = std::vector<std::vector<std::string>>;

constexpr double wanted_efficiency = 0.75;

std::size_t whole_bytes(double bytes) {
  return static_cast<std::size_t>(std::round(std::min(bytes, 0x1p63)));
}

/// Adds what --compute-seconds and --bandwidth tell of sending `sent` bytes a step.
void add_network(OrderedJson& object, const Settings& settings, double sent) {
  if (settings.paper.bandwidth) {
    object["send_seconds"] = sent / static_cast<double>(*settings.paper.bandwidth);
  }
  if (!settings.paper.compute_seconds) {
    return;
  }
  const double seconds = *settings.paper.compute_seconds;
  if (settings.paper.bandwidth) {
    object["efficiency"] =
        efficiency(seconds, sent, static_cast<double>(*settings.paper.bandwidth));
  }
  object["bandwidth_needed"] = whole_bytes(bandwidth_needed(seconds, sent, wanted_efficiency));
}

std::string efficiency_text(const OrderedJson& object) {
  return fixed_text(100 * object["efficiency"].get<double>(), 1) + "%";
}

std::string paper_text(const OrderedJson& answer, const Settings& settings) {
  Table rows{{"stage", "held by a rank", "sent/step"}};
  for (const OrderedJson& stage : answer["stages"]) {
    rows.push_back({stage["stage"] == 0 ? "0 (DDP)" : stage["stage"].dump(),
                    size_text(stage["bytes"], 1000), size_text(stage["sent"], 1000)});
    const auto add_column = [&](const char* heading, const std::string& cell) {
      rows.back().push_back(cell);
      rows.front().resize(std::max(rows.front().size(), rows.back().size()), heading);
    };
    if (stage.contains("send_seconds")) {
      add_column("sending", fixed_text(stage["send_seconds"], 3) + " s");
    }
    if (stage.contains("efficiency")) {
      add_column("efficiency", efficiency_text(stage));
    }
    if (stage.contains("bandwidth_needed")) {
      add_column("75% needs", size_text(stage["bandwidth_needed"], 1000) + "/s");
    }
  }
  std::string text =
      concat("The ZeRO paper's model for ", count_text(answer["parameters"]),
             " parameters and --world ", settings.layout.world, "\n\n", table_text(rows));
  if (settings.machine.memory) {
    const std::string memory = size_text(*settings.machine.memory, 1000);
    text += answer["stage"].is_null() ? "\nNo stage fits in " + memory + ". Use more ranks.\n"
                                      : "\nStage " + answer["stage"].dump() +
                                            " is the lowest that fits in " + memory + ".\n";
  }
  return text;
}

void plan_paper(const Settings& settings, std::size_t parameters) {
  for (const char* flag : {"pipeline", "tensor", "slices", "shard-size", "expert-ranks"}) {
    if (settings.gave(flag)) {
      refuse_call(
          "--", flag,
          " needs a --model. --parameters gives the ZeRO paper's table, which has no such layout");
    }
  }
  if (settings.gave("model")) {
    refuse_call("--parameters and --model both say what to plan for. Give one of them");
  }
  const PaperModel paper{.parameters = static_cast<double>(parameters),
                         .world = static_cast<int>(settings.layout.world),
                         .activations = static_cast<double>(settings.paper.activations)};
  const std::optional<int> lowest =
      settings.machine.memory ? paper.lowest_stage(static_cast<double>(*settings.machine.memory))
                              : std::nullopt;
  OrderedJson answer{{"parameters", parameters},
                     {"world", settings.layout.world},
                     {"stage", lowest ? OrderedJson(*lowest) : OrderedJson()}};
  for (int stage = 0; stage <= 3; ++stage) {
    OrderedJson row{{"stage", stage},
                    {"bytes", whole_bytes(paper.bytes(stage))},
                    {"sent", whole_bytes(paper.sent(stage))}};
    add_network(row, settings, paper.sent(stage));
    answer["stages"].push_back(row);
  }
  print(settings.out.json ? json_text(answer) + '\n' : paper_text(answer, settings));
}

void plan_run(const Settings& given) {
  if (given.gave("activations")) {
    refuse_call("--activations needs --parameters. For a --model, they are worked out");
  }
  // Here --memory may be that of another machine, so this one's does not limit it.
  const MemoryLimit budget =
      given.machine.memory ? MemoryLimit{*given.machine.memory, "--memory"} : memory_limit();
  const Path files = last_run_in(given.out.path);
  const std::optional<RunRecord> record = given.out.resume ? read_run_record(files) : std::nullopt;
  Settings settings =
      record ? resumed_settings(given, record, find_checkpoint(files / run_files::checkpoints))
             : given;
  if (settings.out.path.empty() && !settings.out.no_save) {
    settings.out.path = runs_folder;
  }
  settings.model.only_planned = true;
  Job job = training_job(settings);
  choose_stage(job, budget);
  const JobForecast run = forecast_job(job);
  const std::size_t sent = run.sent;
  const double bubble = pipeline_bubble(settings.layout.pipeline, run.costs.rounds());
  OrderedJson answer{{"parameters", job.parameters},
                     {"world", settings.layout.world},
                     {"stage", job.settings.layout.zero},
                     {"recompute", job.settings.build.recompute},
                     {"peak_bytes", run.peak},
                     {"budget_bytes", budget.bytes},
                     {"fits", run.peak <= budget.bytes},
                     {"sent", sent}};
  add_network(answer, settings, static_cast<double>(sent));
  answer["bubble"] = bubble;
  answer["idle_ranks"] = settings.layout.world - job.busy_ranks();
  answer["resident_bytes"] = run.resident;
  answer["offload_bytes"] = run.offload_disk;
  answer["checkpoint_bytes"] = run.checkpoint;
  answer["out_bytes"] = run.out_disk;
  answer["ranks"] = ranks_json(run.ranks);

  std::string text =
      concat(job.model.description(), ": ", count_text(job.parameters), " parameters\n",
             batch_text(job), " a step, on ", placement_text(job.settings), "\n\n",
             ranks_text(run.ranks), "\nPeak resident memory: ", size_text(run.resident),
             settings.layout.remote ? " in each process\n" : "\n");
  if (run.peak > run.resident) {
    text += "With the files that it keeps in memory, on tmpfs: " + size_text(run.peak) + '\n';
  }
  text += concat(
      "Disk: at most ", size_text(run.out_disk), " in --out, where a checkpoint is ",
      size_text(run.checkpoint),
      settings.sharding.offload.empty() ? "" : "; " + size_text(run.offload_disk) + " in --offload",
      "\n");
  if (settings.layout.pipeline > 1) {
    text += "The pipeline's bubble is " + fixed_text(100 * bubble, 1) + "% of a step\n";
  }
  if (job.busy_ranks() < settings.layout.world) {
    text += concat(answer["idle_ranks"].dump(), " of the ", settings.layout.world,
                   " ranks would be idle, as a step has too few micro-batches. Lower --micro-batch "
                   "or raise --batch\n");
  }
  if (answer.contains("send_seconds")) {
    text += "Sending takes " + fixed_text(answer["send_seconds"], 3) + " s a step\n";
  }
  if (answer.contains("efficiency")) {
    text += "Efficiency without overlap: " + efficiency_text(answer) + '\n';
  }
  if (answer.contains("bandwidth_needed")) {
    text += "75% efficiency needs " + size_text(answer["bandwidth_needed"], 1000) + "/s\n";
  }
  bool advises = run.peak > budget.bytes;
  if (settings.paper.bandwidth && settings.layout.world > 1) {
    const std::string layouts = compare_layouts(job, budget, answer);
    if (advises && !answer["recommended"].is_null()) {  // One piece of advice is enough.
      text += "As it stands, this run does not fit in " + size_text(budget.bytes) + '\n';
      advises = false;
    }
    text += layouts + compare_islands(job, budget, answer);
  } else if (settings.layout.world > 1) {
    text += "To compare pipelines and other layouts, add a link's --bandwidth\n";
  }
  if (this_process().rank == 0) {
    print(settings.out.json ? json_text(answer) + '\n' : text);
  }
  if (advises) {
    note("train would refuse: ", misfit_text(job, budget));
  }
}

}  // namespace

void plan_command(Settings& settings) {
  if (started_by_mpirun()) {  // Otherwise `--backend mpi --world N` plans a job without being one.
    choose_backend(settings);
  }
  if (settings.paper.parameters) {
    plan_paper(settings, *settings.paper.parameters);
  } else {
    plan_run(settings);
  }
}

}  // namespace lockstep::trainer
