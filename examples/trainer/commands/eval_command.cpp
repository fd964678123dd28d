// `lockstep eval`: a model's loss on some data.

#include <cmath>
#include <optional>

#include "trainer/cli/commands.hpp"
#include "trainer/forecast/fit.hpp"
#include "trainer/job/make_job.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/run/resume.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {
namespace {

void print_loss(double loss, std::size_t tokens, const Job& job, bool json) {
  if (!std::isfinite(loss)) {
    fail("the loss is not finite: the weights in ", job.model.name,
         " have diverged or are damaged");
  }
  if (json) {
    print_json({{"loss", loss},
                {"perplexity", std::exp(loss)},
                {"tokens", tokens},
                {"context", job.settings.batching.context}});
  } else {
    print(concat("loss ", fixed_text(loss, 4), ", perplexity ", fixed_text(std::exp(loss), 2),
                 ", over ", count_text(tokens),
                 job.conversations()
                     ? " tokens that count"
                     : concat(" tokens in windows of ", job.settings.batching.context),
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
    const MemoryLimit budget = memory_budget(settings, processes);
    job = inference_job(with_run_reading(settings));
    fit_into(job, budget);
  });
  on_each_rank(settings, [&](Ranks& ranks) {
    const Replica replica(job, ranks);
    const std::optional<HeldOutLoss> whole = evaluate_job(job, replica.model(), ranks);
    if (whole && ranks.rank() == 0) {
      print_loss(whole->loss, whole->tokens, job, settings.out.json);
    }
  });
}

}  // namespace lockstep::trainer
