// `lockstep eval`: a model's loss on some data, and with --generate its exact match.

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "lockstep/data/files.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/forecast/fit.hpp"
#include "trainer/job/make_job.hpp"
#include "trainer/job/quiz.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/report/label_report.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/progress.hpp"
#include "trainer/run/resume.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {
namespace {

/// The data is read twice, which a pipe does not allow.
void check_generate_flag(const Settings& settings) {
  if (!settings.generate && settings.gave("tokens") && settings.config.empty()) {
    refuse_call("--tokens limits the answers of --generate. Give that too");
  }
  for (const Path& path : settings.data) {
    if (settings.generate && is_present(path) && !is_regular(path) && !is_folder(path)) {
      refuse_call("--generate cannot read ", path.string(),
                  ", which is not a file. Save it as one");
    }
  }
}

std::optional<ExactMatch> score_with_progress(Quiz quiz, const Job& job, LanguageModel& model,
                                              const Ranks& ranks) {
  Progress progress("answer", 0, quiz.prompts.size());
  if (ranks.rank() == 0) {
    quiz.batching.on_progress = [&](std::size_t done) { progress.show(done, 0, std::nullopt); };
  }
  return quiz.score(job, model, ranks);
}

void print_scores(const HeldOutLoss& whole, const std::optional<ExactMatch>& match,
                  const Job& job) {
  const double loss = whole.loss;
  if (!std::isfinite(loss)) {
    fail("the loss is not finite: the weights in ", job.model.name,
         " have diverged or are damaged");
  }
  if (job.classifies()) {
    const LabelReport report{.labels = job.data.labels, .score = whole, .held_out = false};
    OrderedJson scores{{"loss", loss}, {"texts", whole.tokens}};
    report.add_to(scores);
    job.settings.out.json ? print_json(scores)
                          : print(concat("loss ", fixed_text(loss, 4), '\n', report.text()));
    return;
  }
  if (job.settings.out.json) {
    OrderedJson scores{{"loss", loss},
                       {"perplexity", std::exp(loss)},
                       {"tokens", whole.tokens},
                       {"context", job.settings.batching.context}};
    if (match) {
      scores["exact_match"] = match->share();
      scores["exact_match_records"] = match->records;
      scores["misses"] = match->misses_json();
    }
    print_json(scores);
    return;
  }
  print(concat("loss ", fixed_text(loss, 4), ", perplexity ", fixed_text(std::exp(loss), 2),
               ", over ", count_text(whole.tokens),
               job.conversations()
                   ? " tokens that count"
                   : concat(" tokens in windows of ", job.settings.batching.context),
               "\n"));
  if (match) {
    print(concat("exact match ", match->percent(), ", ", count_text(match->matches), " of ",
                 counted(match->records, "answer"), '\n', match->misses_text()));
  }
}

}  // namespace

void eval_command(Settings& settings) {
  choose_backend(settings);
  if (settings.data.empty()) {
    refuse_call("--data is missing. Give the text to measure the model on");
  }
  check_generate_flag(settings);
  Job job;
  std::optional<Quiz> quiz;
  on_each_process(settings, [&](Ranks& processes) {
    const MemoryLimit budget = memory_budget(settings, processes);
    job = inference_job(with_run_reading(settings));
    fit_into(job, budget);
    if (settings.generate) {
      default_answers(job.settings);
      quiz = quiz_of_files(job, budget, processes);
    }
  });
  on_each_rank(settings, [&](Ranks& ranks) {
    const Replica replica(job, ranks);
    const std::optional<HeldOutLoss> whole = evaluate_job(job, replica.module(), ranks);
    const std::optional<ExactMatch> match =
        quiz && whole && std::isfinite(whole->loss)
            ? score_with_progress(*quiz, job, replica.model(), ranks)
            : std::nullopt;
    if (whole && ranks.rank() == 0) {
      print_scores(*whole, match, job);
      if (match && match->truncated > 0) {
        note("--tokens ", job.settings.sampling.tokens, " truncated ",
             counted(match->truncated, "answer"), " that might have matched");
      }
    }
  });
}

}  // namespace lockstep::trainer
