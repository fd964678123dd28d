#include "trainer/job/forecast.hpp"

#include <algorithm>
#include <array>
#include <cstdint>
#include <limits>
#include <variant>

#include "trainer/job/replica.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/trace.hpp"
#include "trainer/system/processes.hpp"

namespace lockstep::trainer {
namespace {

struct ReplicaPlans {
  std::vector<RankPlan> ranks;
  Footprint activations;
  std::size_t tensors = 0;      ///< The number of the model's parameters.
  std::size_t block_bytes = 0;  ///< Of a block's weights, while it runs.
};

/// A block is the unit with the most tensors.
std::size_t block_bytes(Module& model) {
  const std::vector<detail::Outline> units = detail::outline(model);
  const auto block = std::max_element(units.begin(), units.end(), [](auto& left, auto& right) {
    return left.parameters.size() < right.parameters.size();
  });
  std::size_t bytes = 0;
  for (const Parameter& parameter : block->parameters) {
    bytes += parameter.numel() * size_of(parameter.dtype());
  }
  return bytes;
}

/// What each rank's `Replica` would hold and send.
ReplicaPlans plan_replicas(const ModelSource& source, const Settings& settings) {
  const Workload work{.samples = settings.micro_batch,
                      .context = settings.context,
                      .dtype = arithmetic_type(settings),
                      .recompute = settings.recompute};
  const PlanOptions run{
      .world = static_cast<int>(settings.world),
      .stage = settings.stage,
      .micro_batches = ceil_div(settings.batch, settings.micro_batch),
      .sharding = shard_options(settings),
      .remote = settings.backend == "mpi",
      .activations =
          std::visit([&](const auto& config) { return footprint(config, work); }, source.config)};
  const std::unique_ptr<LanguageModel> model = build_model(source, settings, Weights::unread);
  const auto plan_for = [&]<class Opt>(std::type_identity<Opt>, const auto& options) {
    return plan<Opt>(*model, run, options);
  };
  return {.ranks = with_optimizer(settings, plan_for),
          .activations = run.activations,
          .tensors = model->parameters().size(),
          .block_bytes = block_bytes(*model)};
}

// What is resident but on no rank's ledger, as measured on Linux. tests/trainer/check_plan compares
// the sum with real runs.
constexpr std::size_t kibibyte = 1024;
constexpr std::size_t mebibyte = 1024 * kibibyte;
constexpr std::size_t program_bytes = 10 * mebibyte;  // Code, libraries and file buffers.
constexpr std::size_t mpi_bytes = 11 * mebibyte;
constexpr std::size_t thread_bytes = 128 * kibibyte;
constexpr std::size_t bytes_a_tensor = 4 * kibibyte;  // A rank's records of one parameter.
constexpr std::size_t tokenizer_bytes_a_token = 400;

/// By the time backward reaches the blocks, the head's working space, or the last block's gathered
/// weights, have left a hole in the rank's arena. It is too small for a block's gradient, so only
/// the block's own temporaries can use it.
std::size_t arena_hole(const ReplicaPlans& plans, const Settings& settings) {
  const Footprint& activations = plans.activations;
  const bool gathers = settings.stage == 3 || settings.mixed();
  const std::size_t lasting = std::min(activations.block, activations.kept);
  const std::size_t head = activations.head - lasting;
  const std::size_t hole = gathers ? plans.block_bytes : std::min(head, plans.block_bytes);
  const std::size_t reused = activations.block - lasting;
  return hole - std::min(hole, reused);
}

std::size_t rank_overhead(const RankPlan& rank, const ReplicaPlans& plans,
                          const Settings& settings) {
  const std::size_t part_pages = std::min(rank.at_peak.total() / 4, detail::huge_page);
  const bool computes = rank.at_peak.activations > 0;
  const std::size_t peers = settings.world * (40 + 2 * plans.tensors);  // Where their chunks are.
  return thread_bytes + plans.tensors * bytes_a_tensor + peers + part_pages +
         (computes ? arena_hole(plans, settings) : 0);
}

std::size_t process_overhead(const Job& job, const Settings& settings) {
  const bool shares_tokens = settings.val.empty() && !job.train.empty();
  return program_bytes + (settings.backend == "mpi" ? mpi_bytes : 0) + trace_memory(settings) +
         job.train.resident_bytes() + (shares_tokens ? 0 : job.held_out.resident_bytes()) +
         (job.model.tokenizer ? job.model.tokenizer->vocabulary() * tokenizer_bytes_a_token : 0);
}

/// Ways to need less memory, as bits. Each costs more time than all those before it together.
enum Saving : std::uint8_t { recomputing = 1, single_samples = 2, offloading = 4, one_thread = 8 };

struct Remedy {
  Settings settings;
  std::string flags;
};

Remedy apply_savings(Settings settings, int stage, unsigned savings) {
  settings.stage = stage;
  std::string flags = concat("--zero ", stage);
  if ((savings & recomputing) != 0 && !settings.recompute) {
    settings.recompute = true;
    flags += " --recompute";
  }
  if ((savings & single_samples) != 0 && settings.micro_batch > 1) {
    settings.micro_batch = 1;
    flags += " --micro-batch 1";
  }
  if ((savings & offloading) != 0 && settings.offload.empty()) {
    settings.offload = "DIR";
    flags += " --offload DIR";
  }
  if ((savings & one_thread) != 0 && settings.backend != "mpi" && settings.world > 1) {
    settings.world = 1;
    flags += " --world 1";
  }
  return {settings, flags};
}

std::string advice(const Job& job, const Budget& budget) {
  std::size_t least = std::numeric_limits<std::size_t>::max();
  std::string flags;
  // If even all the savings are too few, the search between is needless.
  const Remedy utmost = apply_savings(job.settings, 3, 2 * one_thread - 1);
  if (const std::size_t peak = forecast(job, utmost.settings).peak; peak / 2 > budget.bytes) {
    least = peak;
    flags = utmost.flags;
  } else {
    for (unsigned trial = 0; trial < 4 * 2 * one_thread && least > budget.bytes; ++trial) {
      const Remedy remedy = apply_savings(job.settings, static_cast<int>(trial % 4), trial / 4);
      if (const std::size_t needed = forecast(job, remedy.settings).peak; needed < least) {
        least = needed;
        flags = remedy.flags;
      }
    }
  }
  return least <= budget.bytes ? concat("With ", flags, " it would fit, in ", size_text(least))
                               : concat("Even with ", flags, " it needs ", size_text(least),
                                        ", so use a smaller model or --context, or more memory");
}

}  // namespace

Forecast forecast(const Job& job, const Settings& settings) {
  Forecast result;
  double ranks = 0;  // A sum that whole numbers might not hold.
  const ReplicaPlans plans = plan_replicas(job.model, settings);
  for (const RankPlan& plan : plans.ranks) {
    RankBytes& rank = result.ranks.emplace_back();
    rank = {.memory = plan.held, .peak = plan.at_peak.total(), .sent = plan.sent};
    rank.memory.activations = plan.at_peak.activations;
    rank.memory.buffers = plan.at_peak.buffers;
    const auto resident = static_cast<double>(rank.peak + rank_overhead(plan, plans, settings));
    ranks = settings.backend == "mpi" ? std::max(ranks, resident) : ranks + resident;
  }
  result.peak = static_cast<std::size_t>(std::min(ranks, 0x1p63)) + process_overhead(job, settings);
  return result;
}

Budget process_budget(const Settings& settings, Ranks& processes) {
  Budget budget = detail::memory_limit();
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
  for (const bool recompute : {job.settings.recompute, true}) {
    for (int stage = 0; stage <= 3; ++stage) {
      const Remedy trial = apply_savings(job.settings, stage, recompute ? recomputing : 0);
      if (const std::size_t peak = forecast(job, trial.settings).peak; peak <= budget.bytes) {
        note("--zero auto chose stage ", stage, " (", trial.flags, "), which needs ",
             size_text(peak), " of the ", size_text(budget.bytes), " that ", budget.source,
             " allows");
        job.settings = trial.settings;
        return;
      }
    }
  }
  job.settings = apply_savings(job.settings, 3, 0).settings;
  fail("no ZeRO stage fits, even with recomputation. At stage 3, ", misfit_text(job, budget));
}

std::string misfit_text(const Job& job, const Budget& budget) {
  return concat("this run needs ", size_text(forecast(job, job.settings).peak), " of memory",
                job.settings.backend == "mpi" ? " in each process" : "", ", but ", budget.source,
                " is ", size_text(budget.bytes), ". ", advice(job, budget));
}

void fit_into(Job& job, const Budget& budget) {
  choose_stage(job, budget);
  if (forecast(job, job.settings).peak > budget.bytes) {
    throw Error(misfit_text(job, budget));
  }
}

void require_room(const Job& job) {
  const detail::MemoryLimit limit = detail::memory_limit();
  const std::size_t needed = plan_replicas(job.model, job.settings).ranks.front().held.total();
  if (needed > limit.bytes) {
    fail("the weights in ", job.settings.model, " need ", size_text(needed), " of memory, but ",
         limit.source, " is ", size_text(limit.bytes));
  }
}

}  // namespace lockstep::trainer
