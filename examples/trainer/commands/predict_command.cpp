// `lockstep predict`: a model's answer to each record of some files.

#include <algorithm>
#include <cstddef>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>
#include <vector>

#include "lockstep/train/classification.hpp"
#include "lockstep/train/inference.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/forecast/fit.hpp"
#include "trainer/job/answering.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/job/make_job.hpp"
#include "trainer/job/queries.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/report/progress.hpp"
#include "trainer/report/text.hpp"
#include "trainer/run/prediction_lines.hpp"
#include "trainer/run/resume.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {
namespace {

/// It reads a run's columns, but as in `chat` the date is today's.
Job predicting_job(const Settings& settings) {
  Settings own = with_run_reading(settings);
  own.reading.date = settings.reading.date;
  own.data.clear();  // The job would read it as training data.
  default_answers(own);
  Job job = inference_job(own);
  job.settings.data = settings.data;
  return job;
}

/// `lines` is null except on the first rank.
void write_answers(const Job& job, const std::vector<Query>& queries,
                   const std::vector<TokenIds>& prompts, BatchOptions batching,
                   PredictionLines* lines, const Ranks& ranks) {
  const Replica replica(job, ranks);
  PromptCache cache;
  SamplingOptions sampling = job.settings.sampling;
  sampling.cache = &cache;
  Progress progress("record", 0, queries.size());
  std::size_t truncated = 0;
  // Lines appear as the work goes on, yet the batch seldom runs empty.
  const std::size_t together =
      std::max<std::size_t>(1024, 8 * batching.sequences) * job.settings.layout.world;
  for_each_window({0, queries.size()}, together, [&](Range part) {
    std::vector<TokenIds> asked;
    for (std::size_t index = part.begin; index < part.end; ++index) {
      if (!prompts[index].empty()) {
        asked.push_back(prompts[index]);
      }
    }
    if (lines != nullptr) {
      batching.on_progress = [&](std::size_t done) {
        if (done >= std::min(asked.size(), batching.sequences)) {  // Too few would mislead.
          progress.show(part.end - asked.size() + done, 0, std::nullopt);
        }
      };
    }
    const std::vector<TokenIds> answers =
        generate_batch(replica.model(), ranks, asked, sampling, batching);
    if (lines == nullptr) {
      return;
    }
    std::fputs(on_terminal() ? clear_line : "", stderr);
    auto answer = answers.begin();
    for (std::size_t index = part.begin; index < part.end; ++index) {
      OrderedJson prediction;
      if (!prompts[index].empty()) {
        truncated += answer->size() == sampling.tokens ? 1 : 0;
        prediction = to_valid_utf8(job.model.decode(*answer++));
      }
      lines->write(queries[index], {{"prediction", prediction}});
    }
    if (part.end < queries.size()) {
      lines->save_so_far();
    }
  });
  if (truncated > 0) {
    note("Truncated ", counted(truncated, "answer"), " at --tokens ", sampling.tokens);
  }
}

/// A text loses its end if it is too long, as in training.
std::vector<TokenIds> texts_to_label(const Job& job, const std::vector<Query>& queries) {
  const ModelSource& model = job.model;
  model.require_text("text");
  const std::size_t context = conversation_context(job.settings, model);
  std::vector<TokenIds> texts;
  std::size_t truncated = 0;
  for (const Query& query : queries) {
    TextIds text;
    if (query.has_prompt()) {
      text = classifier_ids(model.corpus_options().tokenizer, query.text(), model.is_encoder(),
                            context);
    }
    truncated += text.truncated ? 1 : 0;
    texts.push_back(std::move(text.ids));
  }
  if (truncated > 0) {
    note("Truncated ", counted(truncated, "text"), " to ", context, " tokens");
  }
  return texts;
}

/// `lines` is null except on the first rank.
void write_predicted_labels(const Job& job, const std::vector<Query>& queries,
                            const std::vector<TokenIds>& texts, PredictionLines* lines,
                            const Ranks& ranks) {
  const Replica replica(job, ranks);
  Progress progress("record", 0, queries.size());
  for_each_window({0, queries.size()}, 512 * job.settings.layout.world, [&](Range part) {
    std::vector<TokenIds> asked;
    for (std::size_t index = part.begin; index < part.end; ++index) {
      if (!texts[index].empty()) {
        asked.push_back(texts[index]);
      }
    }
    const std::vector<Prediction> predictions = classify(replica.classifier(), ranks, asked);
    if (lines == nullptr) {
      return;
    }
    std::fputs(on_terminal() ? clear_line : "", stderr);
    auto next = predictions.begin();
    for (std::size_t index = part.begin; index < part.end; ++index) {
      OrderedJson added{{"prediction", nullptr}, {"probability", nullptr}};
      if (!texts[index].empty()) {
        added = {{"prediction", job.model.labels[next->label]}, {"probability", next->probability}};
        ++next;
      }
      lines->write(queries[index], added);
    }
    if (part.end < queries.size()) {
      lines->save_so_far();
    }
    progress.show(part.end, 0, std::nullopt);
  });
}

}  // namespace

void predict_command(Settings& settings) {
  choose_backend(settings);
  if (settings.data.empty()) {
    refuse_call(
        "--data is missing. Give the records to answer, or text with a prompt on each line");
  }
  Job job;
  std::optional<PredictionLines> lines;  // In the first process alone.
  std::vector<Query> queries;
  std::vector<TokenIds> prompts;
  BatchOptions batching;
  on_each_process(settings, [&](Ranks& processes) {
    const MemoryLimit budget = memory_budget(settings, processes);
    job = predicting_job(settings);
    if (processes.rank() == 0) {
      lines.emplace(job.settings, std::vector{job.model.folder, job.model.weights});
    }
    queries = queries_of(job.settings);
    if (job.classifies()) {
      job.settings.layout.zero = std::max(job.settings.layout.zero, 0);  // For --zero auto.
      require_room(job);
      prompts = texts_to_label(job, queries);
      return;
    }
    ChatFormat format = chat_format(job);
    job.settings.sampling.stop_tokens = format.end_tokens();
    prompts = prompts_of(job, format, queries, budget);
    batching = fit_generation(job, prompts, budget, processes);
  });
  on_each_rank(settings, [&](Ranks& ranks) {
    PredictionLines* const own = lines && ranks.rank() == 0 ? &*lines : nullptr;
    job.classifies() ? write_predicted_labels(job, queries, prompts, own, ranks)
                     : write_answers(job, queries, prompts, batching, own, ranks);
  });
  if (lines) {
    lines->finish();
  }
}

}  // namespace lockstep::trainer
