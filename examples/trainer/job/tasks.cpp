#include "trainer/job/tasks.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "lockstep/train/distillation.hpp"
#include "lockstep/train/stop_signals.hpp"
#include "lockstep/train/validation.hpp"
#include "trainer/job/rewards.hpp"
#include "trainer/report/progress.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

std::shared_ptr<const Task> task_of(const Job& job, LanguageModel* teacher, bool held_out) {
  const Settings& settings = job.settings;
  const std::shared_ptr<const Batches>& batches = held_out ? job.validation : job.batches;
  if (!batches) {
    return nullptr;
  }
  const DatasetPart& data = held_out ? job.data.held_out : job.data.train;
  switch (job.objective()) {
    case Objective::preferences:
      return std::make_shared<DPO>(data.examples, data.rejected,
                                   packing_options(settings, held_out), settings.objective.beta);
    case Objective::teacher:
      return std::make_shared<Distillation>(*batches, *teacher);
    case Objective::reward: {
      const Prompts& prompts = held_out ? *job.held_out_prompts : *job.prompts;
      return std::make_shared<GRPO>(data.examples, reward_for(job, prompts),
                                    grpo_options(job, settings, held_out));
    }
    default:
      return batches;
  }
}

}  // namespace

Tasks::Tasks(const Job& job, LanguageModel* teacher)
    : training(task_of(job, teacher, false)), held_out(task_of(job, teacher, true)) {}

bool Tasks::score_reference(const Job& job, LanguageModel& reference, const Ranks& ranks) const {
  const TrainOptions& loop = job.settings.loop;
  const std::size_t last = std::min(loop.steps, loop.stop_after.value_or(loop.steps));
  const std::size_t steps = training ? std::min(last, held_out_batches(*training)) : 0;
  const std::size_t total = steps + (held_out ? held_out_batches(*held_out) : 0);
  std::optional<Progress> progress;
  if (ranks.rank() == 0) {
    progress.emplace("reference batch", 0, total);
  }
  for (std::size_t done = 0; done < total; ++done) {
    dynamic_cast<const DPO&>(done < steps ? *training : *held_out)
        .score_reference(reference, ranks, done < steps ? done : done - steps);
    if (progress) {
      progress->show(done + 1, 0, std::nullopt);
    }
    if (any_rank(ranks, stop_requested())) {
      return false;
    }
  }
  return true;
}

GRPO::Options grpo_options(const Job& job, const Settings& settings, bool held_out) {
  const ObjectiveSettings& objective = settings.objective;
  ExampleSampler::Options prompts = packing_options(settings, held_out);
  prompts.row_tokens = 512;  // A step has many tokens, and longer rows are no faster.
  return {.prompts = prompts,
          .generations = objective.generations,
          .tokens = settings.sampling.tokens,
          .stop_tokens = job.data.end_tokens,
          // Sampling should not need much more memory than a pass of training.
          .cache_tokens = settings.build.recompute ? std::size_t{2048} : std::size_t{8192},
          .reward_name = concat(held_out ? job.held_out_prompts->fingerprint() : "", " ",
                                hash_text(objective.reward_command))};
}

}  // namespace lockstep::trainer
