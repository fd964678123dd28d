#include "trainer/job/forecast.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>
#include <cstdio>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <utility>

#include "lockstep/plan/fit.hpp"
#include "lockstep/plan/forecast.hpp"
#include "trainer/job/layout.hpp"
#include "trainer/job/options.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {
namespace {

/// Stands in advice for a folder on a disk.
constexpr const char* some_disk = "DIR";

/// This process's share of the files on tmpfs, which its resident memory does not show.
std::atomic<std::size_t> files_in_memory = 0;

bool is_mpi(const Settings& settings) {
  return settings.backend == "mpi";
}

/// Whether advice must leave --world alone.
bool world_is_fixed(const Settings& settings) {
  return is_mpi(settings) || settings.pipeline > 1 || settings.tensor > 1 ||
         settings.shard_size > 1;
}

MemoryChoices choices_of(const Settings& settings) {
  return {.stage = settings.stage,
          .recompute = settings.recompute,
          .micro_batch = settings.micro_batch,
          .offload = !settings.offload.empty() && !is_in_memory(settings.offload),
          .thread_ranks = world_is_fixed(settings) ? 1 : settings.world};
}

Settings with_choices(Settings settings, const MemoryChoices& choices) {
  if (choices.offload && !choices_of(settings).offload) {
    settings.offload = some_disk;
  }
  settings.stage = choices.stage;
  settings.recompute = choices.recompute;
  settings.micro_batch = choices.micro_batch;
  settings.world = world_is_fixed(settings) ? settings.world : choices.thread_ranks;
  return settings;
}

/// The flags that turn `given` into `choices`.
std::string flags_for(const MemoryChoices& choices, const Settings& given) {
  const MemoryChoices before = choices_of(given);
  return concat("--zero ", choices.stage,
                choices.recompute != before.recompute ? " --recompute" : "",
                choices.micro_batch != before.micro_batch ? " --micro-batch 1" : "",
                choices.offload != before.offload ? concat(" --offload ", some_disk) : "",
                choices.thread_ranks != before.thread_ranks ? " --world 1" : "");
}

/// Forecasts one job under many settings, and makes each dry run only once.
class Forecaster {
 public:
  explicit Forecaster(const Job& job)
      : job_(job), model_(build_model(job.model, job.settings, Weights::unread)) {
    model_->split(planned_tensor_parallel(job.settings.tensor, slices_of(job.settings)));
  }

  JobForecast operator()(const Settings& settings) {
    PlanOptions options;
    options.world = static_cast<int>(settings.world);
    options.stage = settings.stage;
    options.micro_batches = micro_batches(settings);
    options.sharding = shard_options(settings);
    options.remote = is_mpi(settings);
    options.mesh = mesh_shape(settings);
    options.stages = activations(settings);
    const Forecast run =
        visit_optimizer(optimizer_options(settings),
                        [&]<class Opt>(std::type_identity<Opt>, const auto& optimizer) {
                          return forecast<Opt>(*model_, options, optimizer);
                        });
    JobForecast result{.ranks = {},
                       .resident = run.resident + data_bytes(settings),
                       .offload_disk = run.offloaded,
                       .checkpoint = run.checkpoint,
                       .out_disk = out_bytes(run, settings)};
    result.costs = {.world = options.world,
                    .mesh = options.mesh,
                    .micro_batches = options.micro_batches,
                    .dearest_stage = 0};
    for (const StageFootprint& stage : options.stages) {
      result.costs.dearest_stage = std::max(result.costs.dearest_stage, stage.share);
    }
    for (const RankPlan& plan : run.ranks) {
      result.sent = std::max(result.sent, plan.sent);
      RankBytes rank{.memory = plan.held, .peak = plan.at_peak.total(), .sent = plan.sent};
      rank.memory.activations = plan.at_peak.activations;
      rank.memory.buffers = plan.at_peak.buffers;
      result.ranks.push_back(rank);
    }
    const bool offloads_to_memory = settings.offload != some_disk && is_in_memory(settings.offload);
    const std::size_t files = (offloads_to_memory ? result.offload_disk : 0) +
                              (is_in_memory(settings.out) ? result.out_disk : 0);
    result.peak = result.resident + ceil_div(files, is_mpi(settings) ? settings.world : 1);
    return result;
  }

  Fit first_fit(const Settings& settings, const std::vector<MemoryChoices>& ways,
                const Budget& budget) {
    return lockstep::first_fit(ways, budget.bytes, [&](const MemoryChoices& way) {
      return (*this)(with_choices(settings, way)).peak;
    });
  }

 private:
  ExampleSampler sampler(const Settings& settings) const {
    const Dataset& data = job_.data;
    return {(data.train.empty() ? data.held_out : data.train).examples, packing_options(settings)};
  }

  /// Those of the first step. Long conversations may make more than the flags do.
  std::size_t micro_batches(const Settings& settings) const {
    return settings.conversations ? sampler(settings).rows(0).size()
                                  : ceil_div(settings.batch, settings.micro_batch);
  }

  const std::vector<StageFootprint>& activations(const Settings& settings) {
    const std::size_t thread_ranks = is_mpi(settings) ? 1 : settings.world;
    std::vector<StageFootprint>& seen =
        footprints_[{settings.recompute, settings.micro_batch, thread_ranks}];
    if (seen.empty()) {
      const Shape shape = settings.conversations ? Shape{1, sampler(settings).longest_row()}
                                                 : Shape{settings.micro_batch, settings.context};
      const auto loss = [&] {
        const auto zeros = [&] { return Tensor::zeros(shape, DType::int32); };
        return batch_loss(*model_, {zeros(), zeros(), settings.conversations ? zeros() : Tensor()});
      };
      model_->recompute_blocks(settings.recompute);
      seen = stage_footprints(*model_, loss, settings.pipeline, thread_ranks);
    }
    return seen;
  }

  std::size_t data_bytes(const Settings& settings) const {
    constexpr std::size_t tokenizer_bytes_a_token = 400;
    const auto& tokenizer = job_.model.tokenizer;
    return trace_memory(settings) + job_.data.resident_bytes +
           (tokenizer ? tokenizer->vocabulary() * tokenizer_bytes_a_token : 0);
  }

  /// A checkpoint is complete before the oldest goes, and the exported model is beside them.
  static std::size_t out_bytes(const Forecast& run, const Settings& settings) {
    const std::size_t saves = settings.save_every && !settings.resume
                                  ? ceil_div(settings.steps, *settings.save_every)
                                  : settings.steps;
    const std::size_t models = settings.val_fraction > 0 ? 2 : 1;  // With best/.
    return std::min(saves, settings.keep_checkpoints + 1) * run.checkpoint + models * run.weights;
  }

  const Job& job_;
  std::unique_ptr<LanguageModel> model_;
  std::map<std::tuple<bool, std::size_t, std::size_t>, std::vector<StageFootprint>> footprints_;
};

/// Flags that change what is learned, and may need less memory. With 16-bit weights a rank also
/// holds their float32 master copy, so on few ranks fp32 is the smaller.
std::vector<std::pair<std::string, Settings>> other_recipes(const Job& job) {
  std::vector<std::pair<std::string, Settings>> recipes;
  for (const char* optimizer : {"adamw8", "adafactor"}) {
    recipes.emplace_back(concat("--optimizer ", optimizer), job.settings);
    recipes.back().second.optimizer = optimizer;
  }
  if (job.settings.mixed() && !job.settings.half_grads) {
    recipes.emplace_back("--precision fp32", job.settings);
    recipes.back().second.precision = "fp32";
  }
  return recipes;
}

/// For a fine-tune, which is where adapters make sense.
std::string adapter_advice(const Job& job) {
  if (job.model.folder.empty() || job.trainable == 0 || slices_of(job.settings) > 1) {
    return "";
  }
  if (job.settings.lora) {
    return ". --base-type q8 or q4 holds the frozen weights in less";
  }
  Job adapted = job;
  adapted.settings.lora = 16;
  adapted.settings.freeze.clear();
  adapted.model.weights.clear();  // A forecast reads none, and they may be those of a live run.
  return concat(". Training only adapters, with --lora 16, needs ",
                size_text(forecast_job(adapted).peak), ", and less with --base-type q8 or q4");
}

std::string advice(const Job& job, const Budget& budget, Forecaster& forecaster) {
  const Settings& given = job.settings;
  const MemoryChoices before = choices_of(given);
  std::vector<MemoryChoices> ways = ways_to_save_memory(before);
  const Fit fit = forecaster.first_fit(given, ways, budget);
  const std::string flags = flags_for(fit.choices, given);
  std::string text = fit.fits ? concat("With ", flags, " it would fit, in ", size_text(fit.peak))
                              : concat("Even with ", flags, " it needs ", size_text(fit.peak));
  // What a smaller optimizer is good for is to do without the disk, and to keep the ranks.
  std::erase_if(ways, [&](const MemoryChoices& way) {
    return way.offload != before.offload || way.thread_ranks != before.thread_ranks;
  });
  const std::size_t needed = forecaster(given).peak;
  std::string others;
  for (const auto& [flag, settings] : other_recipes(job)) {
    if (forecaster(settings).peak >= needed) {
      continue;
    }
    if (const Fit other = forecaster.first_fit(settings, ways, budget); other.fits) {
      others += concat(others.empty() ? "" : "; ", flag, " ", flags_for(other.choices, given),
                       ", in ", size_text(other.peak));
    }
  }
  if (!others.empty()) {
    return text + ". These fit, but train a little differently: " + others;
  }
  return fit.fits ? text : text + ", so use a smaller model or --context, or more memory";
}

void check_disk(const Settings& settings, const JobForecast& run) {
  const std::optional<std::size_t> room =
      settings.out.empty() || settings.resume ? std::nullopt : free_disk(settings.out);
  if (room && *room < run.out_disk) {
    note("Warning: --out may need ", size_text(run.out_disk), ", as each checkpoint is ",
         size_text(run.checkpoint), ", but its disk has ", size_text(*room), " free");
  }
}

}  // namespace

JobForecast forecast_job(const Job& job) {
  return Forecaster(job)(job.settings);
}

std::vector<LayoutForecast> forecast_layouts(const Job& job, const Budget& budget) {
  std::vector<LayoutForecast> layouts;
  Job other = job;
  Settings& settings = other.settings;
  settings.slices = slices_of(settings);
  for (const MeshShape& shape : mesh_shapes(static_cast<int>(settings.world),
                                            static_cast<int>(sizes_of(job.model.config).layers),
                                            static_cast<int>(slices_of(settings)))) {
    settings.pipeline = static_cast<std::size_t>(shape.pipeline);
    settings.tensor = static_cast<std::size_t>(shape.tensor);
    const std::size_t given = job.settings.shard_size;
    settings.shard_size = given > 0 && data_parallel_ranks(settings) % given == 0 ? given : 0;
    Forecaster forecaster(other);
    const auto cost = [&](const JobForecast& run) {
      return std::pair(std::max(run.peak, budget.bytes), run.sent);
    };
    for (settings.stage = 0; settings.stage <= 3; ++settings.stage) {
      JobForecast run = forecaster(settings);
      if (settings.stage == 0) {
        layouts.push_back({settings, std::move(run)});
      } else if (cost(run) < cost(layouts.back().run)) {
        layouts.back() = {settings, std::move(run)};
      }
    }
    // Stage 3 gathers the less, the smaller its groups are. Other stages send the same in any.
    LayoutForecast& best = layouts.back();
    const std::size_t data = data_parallel_ranks(settings);
    const bool searches = given == 0 && best.settings.stage == 3 && best.run.peak <= budget.bytes;
    for (Settings hybrid = best.settings;
         searches && best.settings.shard_size == 0 && ++hybrid.shard_size < data;) {
      if (data % hybrid.shard_size == 0) {
        if (JobForecast run = forecaster(hybrid); cost(run) < cost(best.run)) {
          best = {hybrid, std::move(run)};
        }
      }
    }
  }
  return layouts;
}

Budget process_budget(const Settings& settings, Ranks& processes) {
  Budget budget = memory_limit();
  if (const std::size_t sharers = this_process().on_this_machine; sharers > 1) {
    budget = {budget.bytes / sharers, concat(budget.source, ", shared by ", sharers)};
  }
  if (settings.memory && *settings.memory < budget.bytes) {
    budget = {*settings.memory, "--memory"};
  }
  std::array least{static_cast<std::int64_t>(std::min(budget.bytes, std::size_t{1} << 62U))};
  processes.all_reduce(std::span{least}, Op::min);
  budget.bytes = static_cast<std::size_t>(least[0]);
  return budget;
}

void choose_stage(Job& job, const Budget& budget) {
  if (job.settings.zero != "auto") {
    return;
  }
  const Fit fit =
      Forecaster(job).first_fit(job.settings, stages_to_try(choices_of(job.settings)), budget);
  if (!fit.fits) {
    job.settings.stage = 3;
    fail("no ZeRO stage fits, even with recomputation. At stage 3, ", misfit_text(job, budget));
  }
  note("--zero auto chose stage ", fit.choices.stage, " (", flags_for(fit.choices, job.settings),
       "), which needs ", size_text(fit.peak), " of the ", size_text(budget.bytes), " that ",
       budget.source, " allows");
  job.settings = with_choices(job.settings, fit.choices);
}

std::string misfit_text(const Job& job, const Budget& budget) {
  Forecaster forecaster(job);
  const JobForecast run = forecaster(job.settings);
  const std::string files = concat(" (", size_text(run.peak - run.resident),
                                   " of it for files on tmpfs, which is memory and not a disk)");
  return concat("this run needs ", size_text(run.peak), " of memory",
                is_mpi(job.settings) ? " in each process" : "",
                run.peak > run.resident ? files : "", ", but ", budget.source, " is ",
                size_text(budget.bytes), ". ", advice(job, budget, forecaster),
                adapter_advice(job));
}

void fit_into(Job& job, const Budget& budget) {
  choose_stage(job, budget);
  const JobForecast run = forecast_job(job);
  if (run.peak > budget.bytes) {
    throw Error(misfit_text(job, budget));
  }
  check_disk(job.settings, run);
  files_in_memory = run.peak - run.resident;
  watch_memory(job.settings);
}

void require_room(const Job& job) {
  const MemoryLimit limit = memory_limit();
  const auto model = build_model(job.model, job.settings, Weights::unread);
  const std::size_t needed =
      plan<SGD>(*model, {.sharding = shard_options(job.settings)})[0].held.total();
  if (needed > limit.bytes) {
    fail("the weights in ", job.settings.model, " need ", size_text(needed), " of memory, but ",
         limit.source, " is ", size_text(limit.bytes));
  }
}

void watch_memory(const Settings& settings) {
  static std::atomic<bool> warned = false;
  if (!settings.memory || warned) {
    return;
  }
  const std::size_t files = files_in_memory;
  if (has_exceeded_memory(*settings.memory - std::min(*settings.memory, files)) &&
      !warned.exchange(true)) {
    const std::string warning =
        concat("Warning: process ", this_process().rank, " has held ",
               size_text(peak_resident_memory() + files), ", which is more than the ",
               size_text(*settings.memory), " of --memory. Give a lower --memory to leave room");
    if (this_process().rank == 0) {
      note(warning);
    } else {
      std::fprintf(stderr, "%s\n", warning.c_str());  // `note` speaks only on the first.
    }
  }
}

}  // namespace lockstep::trainer
