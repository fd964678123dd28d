// `lockstep eval`: a model's loss on some data.

#include <cmath>

#include "trainer/cli/commands.hpp"
#include "trainer/job/forecast.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/job/validation.hpp"
#include "trainer/report/numbers.hpp"

namespace lockstep::trainer {
namespace {

void print_loss(double loss, std::size_t tokens, const Settings& settings) {
  if (!std::isfinite(loss)) {
    fail("the loss is not finite: the weights in ", settings.model,
         " have diverged or are damaged");
  }
  if (settings.json) {
    print_json({{"loss", loss},
                {"perplexity", std::exp(loss)},
                {"tokens", tokens},
                {"context", settings.context}});
  } else {
    print(concat("loss ", fixed_text(loss, 4), ", perplexity ", fixed_text(std::exp(loss), 2),
                 ", over ", count_text(tokens),
                 settings.conversations ? " tokens that count"
                                        : concat(" tokens in windows of ", settings.context),
                 "\n"));
  }
}

}  // namespace

void eval_command(Settings& settings) {
  choose_backend(settings);
  if (settings.data.empty()) {
    refuse_call("--data is missing. Give the text to measure the model on");
  }
  Job job;
  on_each_process(settings, [&](Ranks& processes) {
    const Budget budget = process_budget(settings, processes);
    job = make_inference_job(settings);
    fit_into(job, budget);
  });
  on_each_rank(job.settings, [&](Ranks& ranks) {
    const Replica replica(job, ranks, Weights::pretrained);
    const std::optional<HeldOutLoss> whole =
        held_out_loss(*replica.model, ranks, *job.validation, watched(*job.validation, ranks));
    if (whole && ranks.rank() == 0) {
      print_loss(whole->loss, whole->tokens, job.settings);
    }
  });
}

}  // namespace lockstep::trainer
