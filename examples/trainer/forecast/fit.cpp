#include "trainer/forecast/fit.hpp"

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "trainer/forecast/job_forecast.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/memory.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {

namespace {

/// The settings that turn `given` into `choices`.
std::string changes_for(const MemoryChoices& choices, const Settings& given) {
  const MemoryChoices before = choices_of(given);
  return concat("--zero ", choices.stage,
                choices.recompute != before.recompute ? " --recompute" : "",
                choices.micro_batch != before.micro_batch ? " --micro-batch 1" : "",
                choices.offload != before.offload ? concat(" --offload ", some_disk) : "",
                choices.thread_ranks != before.thread_ranks ? " --world 1" : "");
}

/// Options that change what is learned, and may need less memory. With 16-bit weights a rank also
/// holds their float32 master copy, so on few ranks fp32 is the smaller.
std::vector<std::pair<std::string, Settings>> other_recipes(const Job& job) {
  std::vector<std::pair<std::string, Settings>> recipes;
  for (const OptimizerKind optimizer : {OptimizerKind::adamw8, OptimizerKind::adafactor}) {
    recipes.emplace_back(concat("--optimizer ", name_of(optimizer)), job.settings);
    recipes.back().second.optimizer.kind = optimizer;
  }
  if (job.settings.mixed() && !job.settings.sharding.half_grads) {
    recipes.emplace_back("--precision fp32", job.settings);
    recipes.back().second.set_precision("fp32");
  }
  return recipes;
}

/// For a fine-tune, which is where adapters make sense.
std::string adapter_advice(const Job& job) {
  if (job.model.folder.empty() || job.trainable == 0 || job.settings.layout.slice_count() > 1) {
    return "";
  }
  Job adapted = job;
  std::string text;
  if (!job.settings.adapts()) {
    adapted.settings.adapters.rank = 16;
    adapted.settings.build.freeze.clear();
    adapted.model.weights.clear();  // A forecast reads none, and they may be those of a live run.
    if (job.settings.precision() == "fp32") {
      adapted.settings.build.base_type = job.model.exact_base_type();
    }
    text =
        ". Training only adapters, with --lora 16, needs " + size_text(forecast_job(adapted).peak);
  }
  const char* const precision = job.settings.precision() == "fp32" ? "" : " and --precision fp32";
  adapted.settings.set_precision("fp32");
  adapted.settings.sharding.half_grads = false;
  for (const BaseType type : {BaseType::q8, BaseType::q4}) {
    if (type > job.settings.build.base_type.value_or(BaseType::f32)) {
      adapted.settings.build.base_type = type;
      text += concat(". With --base-type ", name_of(type), precision,
                     job.settings.adapts() ? "" : " too", ", it needs ",
                     size_text(forecast_job(adapted).peak));
    }
  }
  return text;
}

std::string memory_advice(const Job& job, const MemoryLimit& budget, Forecaster& forecaster) {
  const Settings& given = job.settings;
  const MemoryChoices before = choices_of(given);
  std::vector<MemoryChoices> ways = ways_to_save_memory(before);
  const Fit fit = forecaster.first_fit(given, ways, budget);
  const std::string changes = changes_for(fit.choices, given);
  std::string text = fit.fits ? concat("With ", changes, " it would fit, in ", size_text(fit.peak))
                              : concat("Even with ", changes, " it needs ", size_text(fit.peak));
  // What a smaller optimizer is good for is to do without the disk, and to keep the ranks.
  std::erase_if(ways, [&](const MemoryChoices& way) {
    return way.offload != before.offload || way.thread_ranks != before.thread_ranks;
  });
  const std::size_t needed = forecaster(given).peak;
  std::string others;
  for (const auto& [change, settings] : other_recipes(job)) {
    if (forecaster(settings).peak >= needed) {
      continue;
    }
    if (const Fit other = forecaster.first_fit(settings, ways, budget); other.fits) {
      others += concat(others.empty() ? "" : "; ", change, " ", changes_for(other.choices, given),
                       ", in ", size_text(other.peak));
    }
  }
  if (!others.empty()) {
    return text + ". These fit, but train a little differently: " + others;
  }
  return fit.fits ? text : text + ", so use a smaller model or --context, or more memory";
}

/// Checkpoints that are saved by the clock may be as few as one.
void check_disk(const Settings& settings, const JobForecast& run) {
  const std::optional<std::size_t> room =
      settings.out.path.empty() || (settings.out.resume && is_run_folder(settings.out.path))
          ? std::nullopt
          : free_disk(settings.out.path);
  if (!room || *room >= run.out_disk) {
    return;
  }
  const std::size_t unsure =
      settings.loop.save_every != 0 ? 0 : std::min(settings.loop.steps - 1, settings.loop.keep);
  const std::size_t least = run.out_disk - unsure * run.checkpoint;
  const std::string why = concat(", as each checkpoint is ", size_text(run.checkpoint),
                                 ", but its disk has ", size_text(*room), " free");
  if (*room < least) {
    fail("the run in ", settings.out.path.string(), " needs ", size_text(least), why,
         ". Make room, or give a --out on another disk");
  }
  note("Warning: --out may need ", size_text(run.out_disk), why);
}

}  // namespace

MemoryLimit memory_budget(const Settings& settings, Ranks& processes) {
  MemoryLimit budget = memory_limit();
  if (const std::size_t sharers = this_process().on_this_machine; sharers > 1) {
    budget = {budget.bytes / sharers, concat(budget.source, ", shared by ", sharers)};
  }
  if (const auto given = settings.machine.memory; given && *given < budget.bytes) {
    budget = {*given, "--memory"};
  }
  std::array least{static_cast<std::int64_t>(std::min(budget.bytes, std::size_t{1} << 62U))};
  processes.all_reduce(std::span{least}, Op::min);
  budget.bytes = static_cast<std::size_t>(least[0]);
  return budget;
}

std::string misfit_text(const Job& job, const MemoryLimit& budget) {
  if (job.data.peak_resident > budget.bytes && budget.bytes > resident_memory()) {
    return concat("reading the data takes ", size_text(job.data.peak_resident), ", but ",
                  budget.source, " is ", size_text(budget.bytes), ". Split its longest records");
  }
  Forecaster forecaster(job);
  const JobForecast run = forecaster(job.settings);
  const std::string files = concat(" (", size_text(run.peak - run.resident),
                                   " of it for files on tmpfs, which is memory and not a disk)");
  return concat("this run needs ", size_text(run.peak), " of memory",
                job.settings.layout.remote ? " in each process" : "",
                run.peak > run.resident ? files : "", ", but ", budget.source, " is ",
                size_text(budget.bytes), ". ", memory_advice(job, budget, forecaster),
                adapter_advice(job));
}

void choose_stage(Job& job, const MemoryLimit& budget) {
  if (job.settings.layout.zero != Layout::auto_zero) {
    return;
  }
  const Fit fit =
      Forecaster(job).first_fit(job.settings, stages_to_try(choices_of(job.settings)), budget);
  if (!fit.fits) {
    job.settings.layout.zero = 3;
    fail("no ZeRO stage fits, even with recomputation. At stage 3, ", misfit_text(job, budget));
  }
  note("--zero auto chose stage ", fit.choices.stage, " (", changes_for(fit.choices, job.settings),
       "), which needs ", size_text(fit.peak), " of the ", size_text(budget.bytes), " that ",
       budget.source, " allows");
  job.settings = with_choices(job.settings, fit.choices);
}

void fit_into(Job& job, const MemoryLimit& budget) {
  choose_stage(job, budget);
  const JobForecast run = forecast_job(job);
  if (run.peak > budget.bytes) {
    throw Error(misfit_text(job, budget));
  }
  check_disk(job.settings, run);
  if (job.settings.layout.remote) {  // Threads share their cores, so none is the faster for long.
    job.settings.sharding.spare_memory = (budget.bytes - run.peak) / 10 * 9;
  }
  watch_memory(job.settings, run.peak - run.resident);
}

void require_room(const Job& job) {
  const MemoryLimit limit = memory_limit();
  const auto model = job.build_model();
  const std::size_t needed = plan<SGD>(*model, {.sharding = job.settings.sharding})[0].held.total();
  if (needed > limit.bytes) {
    fail("the weights in ", job.model.name, " need ", size_text(needed), " of memory, but ",
         limit.source, " is ", size_text(limit.bytes));
  }
}

}  // namespace lockstep::trainer
