// `lockstep eval`: a model's loss on some data, and with --generate its exact match.

#include <cmath>
#include <nlohmann/json.hpp>
#include <optional>

#include "lockstep/data/files.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/forecast/fit.hpp"
#include "trainer/job/classifier_job.hpp"
#include "trainer/job/make_job.hpp"
#include "trainer/job/model_source.hpp"
#include "trainer/job/objective.hpp"
#include "trainer/job/quiz.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/job/tasks.hpp"
#include "trainer/report/label_report.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/progress.hpp"
#include "trainer/report/scores.hpp"
#include "trainer/run/recipe.hpp"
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

/// DPO's reference, as a job with the same pairs. Nothing for other records, or for an adapter's
/// base.
std::optional<Job> reference_job(const Job& job, const Settings& settings,
                                 const MemoryLimit& budget) {
  if (job.objective() != Objective::preferences) {
    return std::nullopt;
  }
  if (job.settings.objective.reference.empty()) {
    if (job.model.adapter.empty()) {
      refuse_call("these records have chosen and rejected answers, and DPO's loss compares two ",
                  "models. Give --reference, such as the model that training started from. ",
                  "To score one answer, name it with --prompt-column and --answer-column, or "
                  "--messages-column");
    }
    note("The reference is the adapter's base. --reference names another");
    return std::nullopt;
  }
  const ModelSource source =
      other_model(job.settings, "reference", job.settings.objective.reference);
  if (!settings.gave("reference")) {
    if (fingerprint_with_adapter(source) != job.settings.objective.reference_fingerprint) {
      refuse_call(source.name, " has changed since the run started from it. Give --reference");
    }
    note("The reference is ", job.settings.objective.reference, ", which the run started from");
  }
  Settings own = job.settings;
  own.model.name = job.settings.objective.reference;
  own.layout.zero = settings.layout.zero;
  own.data.clear();
  // Unless it has one of its own, it is held as the model is, which is how training saw it.
  if (source.trained_base_type != BaseType::f32 || !holds_integers(own.build.base_type.value())) {
    own.build.base_type = settings.build.base_type;
  }
  Job reference = inference_job(own);
  require_language_model(reference.model, "--reference");
  if (!share_tokenizer(job.model, reference.model)) {
    refuse_call("--reference ", reference.model.name, " has another tokenizer than ",
                job.model.name);
  }
  reference.data = job.data;
  reference.validation = job.validation;
  fit_into(reference, budget);
  return reference;
}

/// Prints the `scores` or the `text`, whichever is asked for.
void print_with_match(OrderedJson scores, std::string text, const std::optional<ExactMatch>& match,
                      const Job& job) {
  if (match) {
    scores["exact_match"] = match->share();
    scores["exact_match_records"] = match->records;
    scores["misses"] = match->misses_json();
    text += concat("exact match ", match->percent(), ", ", count_text(match->matches), " of ",
                   counted(match->records, "answer"), '\n', match->misses_text());
  }
  job.settings.out.json ? print_json(scores) : print(text);
}

void print_preference_scores(const HeldOutLoss& whole, const std::optional<ExactMatch>& match,
                             const Job& job) {
  OrderedJson scores{
      {"loss", whole.loss}, {"pairs", whole.tokens}, {"beta", job.settings.objective.beta}};
  scores.update(OrderedJson(whole.metrics));
  std::string text =
      concat("DPO loss ", fixed_text(whole.loss, 4), " at beta ", job.settings.objective.beta,
             ", over ", counted(whole.tokens, "pair"), '\n');
  for (const Score& score : scores_of(job.objective())) {
    text += concat(score.words, ' ', score.text(whole.metrics.at(score.metric)), '\n');
  }
  print_with_match(scores, text, match, job);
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
  if (job.objective() == Objective::preferences) {
    print_preference_scores(whole, match, job);
    return;
  }
  print_with_match(
      {{"loss", loss},
       {"perplexity", std::exp(loss)},
       {"tokens", whole.tokens},
       {"context", job.settings.batching.context}},
      concat("loss ", fixed_text(loss, 4), ", perplexity ", fixed_text(std::exp(loss), 2),
             ", over ", count_text(whole.tokens),
             job.conversations() ? " tokens that count"
                                 : concat(" tokens in windows of ", job.settings.batching.context),
             "\n"),
      match, job);
}

}  // namespace

void eval_command(Settings& settings) {
  choose_backend(settings);
  if (settings.data.empty()) {
    refuse_call("--data is missing. Give the text to measure the model on");
  }
  check_generate_flag(settings);
  Job job;
  std::optional<Job> reference;
  std::optional<Quiz> quiz;
  on_each_process(settings, [&](Ranks& processes) {
    const MemoryLimit budget = memory_budget(settings, processes);
    job = inference_job(with_run_reading(settings));
    fit_into(job, budget);
    reference = reference_job(job, settings, budget);
    if (settings.generate) {
      default_answers(job.settings);
      quiz = quiz_of_files(job, budget, processes);
    }
  });
  on_each_rank(settings, [&](Ranks& ranks) {
    const Tasks tasks(job, nullptr);
    if (reference) {  // It is gone before the model is read.
      tasks.score_reference(job, Replica(*reference, ranks).model(), ranks);
    }
    const Replica replica(job, ranks);
    const std::optional<HeldOutLoss> whole =
        evaluate_job(job, *tasks.held_out, replica.module(), ranks);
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
