#include "trainer/job/data.hpp"

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/plan/machine.hpp"
#include "lockstep/records/dataset.hpp"
#include "lockstep/train/classification.hpp"
#include "lockstep/train/packed_examples.hpp"
#include "trainer/job/classifier_job.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/job/prompts.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

namespace {

/// What is left for data of the machine's memory, or of a `budget`. A little is always allowed, so
/// that a budget that is far too small gets the planner's advice.
std::size_t memory_for_data(std::optional<std::size_t> budget = {}) {
  constexpr std::size_t least = std::size_t{16} << 20U;
  const std::size_t available = memory_limit().bytes;
  const std::size_t held = resident_memory();
  const std::size_t left = budget ? std::max(*budget, held) - held : available;
  return std::max(std::min(left, available), least);
}

}  // namespace

std::string library_sources();  // embed.cmake writes it.

DatasetOptions reading_options(const Settings& settings) {
  DatasetOptions reading = settings.reading;
  try {
    reading.columns.check(reading.as_text);
  } catch (const Error& error) {
    refuse_call(error.what());
  }
  reading.validation.clear();
  reading.held_out = 0;
  reading.corpus.memory = memory_for_data(settings.machine.memory);
  return reading;
}

DatasetOptions reading_options(const Job& job) {
  DatasetOptions reading = reading_options(job.settings);
  const CorpusOptions own = job.model.corpus_options();
  reading.corpus.tokenizer = own.tokenizer;
  reading.corpus.vocabulary = own.vocabulary;
  return reading;
}

namespace {

void read_files(Job& job, DatasetOptions reading) {
  reading.model = job.model.folder;
  reading.context = conversation_context(job.settings, job.model);
  const std::size_t peak =
      peak_resident_during([&] { job.data = read_dataset(job.settings.data, reading); });
  job.data.peak_resident = peak;
  std::for_each(job.data.notes.begin(), job.data.notes.end(), quote);
}

/// The data of a run that has no --data.
void read_own_sources(Job& job, const DatasetOptions& reading) {
  const Tokens tokens = job.model.encode(library_sources(), "the library's own sources");
  const Path& validation = job.settings.reading.validation;
  const double share = job.settings.reading.held_out.value_or(0.1);
  job.data = {.train = {tokens}, .before_split = tokens, .resident_bytes = tokens.resident_bytes()};
  if (share > 0 && !validation.empty()) {
    job.data.peak_resident = peak_resident_during(
        [&] { job.data.held_out = read_dataset({validation}, reading).train; });
    job.data.resident_bytes += job.data.held_out.resident_bytes();
    if (job.conversations()) {
      fail(validation.string(), " holds conversations. Validate on data of the same kind as ",
           tokens.name());
    }
  } else if (share > 0) {
    const Tokens::Split parts = tokens.split(share);
    job.data.train.tokens = parts.train;
    job.data.held_out.tokens = parts.held_out;
  }
}

void cut_held_out(Job& job) {
  const DatasetPart& part = job.data.held_out;
  if (job.classifies()) {
    job.validation =
        std::make_shared<Classification>(part.examples, packing_options(job.settings, true));
  } else if (job.conversations()) {
    job.validation = std::make_shared<PackedExamples>(job.sampler(job.settings, true));
  } else {
    job.validation = std::make_shared<HeldOutWindows>(part.tokens, job.settings.batching);
  }
}

void cut_training_data(Job& job) {
  Settings& settings = job.settings;
  const DatasetPart& held_out = job.data.held_out;
  if (job.conversations()) {
    const bool few = job.data.train.examples.size() < 500 && !settings.objective.has_reward();
    default_conversations(settings, job.model, few ? 4 : 8);
    share_among_hosts(settings);
    job.batches = std::make_shared<PackedExamples>(job.sampler(settings));
  } else {
    default_training_batch(settings, job.model);
    share_among_hosts(settings);
    // Data that is too short even as a whole is refused under its own name.
    const Tokens& whole = job.data.before_split;
    job.batches = std::make_shared<TrainingWindows>(
        whole.size() > settings.batching.context ? job.data.train.tokens : whole,
        settings.batching);
    if (settings.reading.held_out != 0.0 && held_out.tokens.size() < 2) {
      fail(held_out.name(), " is too short: validation needs 2 tokens, and it has ",
           held_out.tokens.size(), ". Hold out more, or none with --val-fraction 0");
    }
  }
  if (settings.loop.steps == 0 && !settings.epochs &&
      (job.objective() == Objective::preferences || job.objective() == Objective::reward)) {
    settings.epochs = 1;  // More of DPO widens the margins, and soon spoils the answers.
  }
  default_length(settings, *job.batches, job.conversations());
  default_optimizer(job);
}

}  // namespace

void read_training_data(Job& job) {
  DatasetOptions& given = job.settings.reading;
  given.date = given.date.empty() ? todays_date() : given.date;
  if (job.settings.data.empty()) {
    read_own_sources(job, reading_options(job));
  } else if (job.settings.objective.has_reward()) {
    const std::size_t peak = peak_resident_during([&] { read_prompts(job); });
    job.data.peak_resident = peak;
  } else {
    DatasetOptions reading = reading_options(job);
    reading.validation = given.validation;
    reading.held_out = given.held_out;
    reading.documents_only = !job.settings.gave("model");
    try {
      read_files(job, reading);
    } catch (const UnwantedConversations& error) {
      refuse_call(error.what(), ", but --model is missing. Give the model to fine-tune, such as ",
                  "HuggingFaceTB/SmolLM2-135M-Instruct; or, to train from scratch, name a preset ",
                  "such as --model tiny");
    }
  }
  job.classifies() ? cut_labelled_texts(job) : cut_training_data(job);
  if (!job.data.held_out.empty()) {
    cut_held_out(job);
    default_validation(job);
  }
}

void read_evaluation_data(Job& job) {
  Settings& settings = job.settings;
  DatasetOptions reading = reading_options(job);
  reading.whole_folders = true;
  read_files(job, reading);
  std::swap(job.data.train, job.data.held_out);
  if (job.packs()) {
    default_conversations(settings, job.model,
                          job.classifies() ? 4 * evaluation_batch : evaluation_batch);
  } else {
    default_evaluation_batch(settings, job.model);
    Tokens& tokens = job.data.held_out.tokens;
    if (tokens.size() > settings.batching.context) {
      tokens = tokens.slice(
          {0, (tokens.size() - 1) / settings.batching.context * settings.batching.context + 1});
    } else if (tokens.size() > 1) {
      settings.batching.context = tokens.size() - 1;
    }
  }
  cut_held_out(job);
}

}  // namespace lockstep::trainer
