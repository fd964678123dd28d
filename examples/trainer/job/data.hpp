#pragma once

// Reads a job's data, cuts it into batches, and fills in the defaults that depend on it. Of
// `reading`, these take only how files are read: the model, the context, the chat template, the
// system message and what is held out are the job's.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/plan/machine.hpp"
#include "lockstep/records/dataset.hpp"
#include "lockstep/train/packed_examples.hpp"
#include "trainer/job/job.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

/// What is left for data of the machine's memory, or of a `budget`. A little is always allowed, so
/// that a budget that is far too small gets the planner's advice.
inline std::size_t memory_for_data(std::optional<std::size_t> budget = {}) {
  constexpr std::size_t least = std::size_t{16} << 20U;
  const std::size_t available = memory_limit().bytes;
  const std::size_t held = resident_memory();
  const std::size_t left = budget ? std::max(*budget, held) - held : available;
  return std::max(std::min(left, available), least);
}

inline DatasetOptions reading_for(const Job& job, DatasetOptions reading) {
  const CorpusOptions own = job.model.corpus_options();
  reading.corpus.tokenizer = own.tokenizer;
  reading.corpus.vocabulary = own.vocabulary;
  reading.corpus.memory = memory_for_data(job.options.memory);
  reading.held_out = 0;
  reading.chat_template = job.options.chat_template;
  reading.system = job.options.system;
  return reading;
}

inline void read_job_data(Job& job, DatasetOptions reading) {
  reading.model = job.model.folder;
  reading.context = conversation_context(job.options, job.model);
  const std::size_t peak =
      peak_resident_during([&] { job.data = read_dataset(job.options.data, reading); });
  job.data.peak_resident = peak;
  for (const std::string& line : job.data.notes) {
    note(line);
  }
}

inline void cut_held_out(Job& job) {
  const DatasetPart& part = job.data.held_out;
  if (job.conversations()) {
    ExampleSampler::Options packing = packing_options(job.options);
    packing.shuffle = false;
    job.validation = std::make_shared<PackedExamples>(part.examples, packing);
  } else {
    job.validation = std::make_shared<HeldOutWindows>(part.tokens, window_options(job.options));
  }
}

inline void cut_training_data(Job& job) {
  JobOptions& options = job.options;
  const DatasetPart& held_out = job.data.held_out;
  if (job.conversations()) {
    default_conversations(options, job.model, job.data.train.examples.size() < 500 ? 4 : 8);
    job.batches =
        std::make_shared<PackedExamples>(job.data.train.examples, packing_options(options));
  } else {
    default_training_batch(options, job.model);
    // Data that is too short even as a whole is refused under its own name.
    const Tokens& whole = job.data.before_split;
    job.batches = std::make_shared<TrainingWindows>(
        whole.size() > options.context ? job.data.train.tokens : whole, window_options(options));
    if (options.val_fraction != 0.0 && held_out.tokens.size() < 2) {
      fail(held_out.name(), " is too short: validation needs 2 tokens, and it has ",
           held_out.tokens.size(), ". Hold out more, or none with --val-fraction 0");
    }
  }
  default_length(options, *job.batches, job.conversations());
  default_optimizer(options, job.model, job.conversations());
  adapt_to_data(job);
  if (!held_out.empty()) {
    cut_held_out(job);
    default_validation(options, *job.validation);
  }
}

/// Reads `options.data`, and holds out `val` or `val_fraction`.
inline void read_training_data(Job& job, const DatasetOptions& reading = {}) {
  DatasetOptions own = reading_for(job, reading);
  own.validation = job.options.val;
  own.held_out = job.options.val_fraction;
  read_job_data(job, std::move(own));
  cut_training_data(job);
}

/// The same, with `tokens` in the place of `options.data`.
inline void use_training_tokens(Job& job, const Tokens& tokens,
                                const DatasetOptions& reading = {}) {
  const double share = job.options.val_fraction.value_or(usual_val_fraction);
  job.data = {.train = {tokens}, .before_split = tokens, .resident_bytes = tokens.resident_bytes()};
  if (share > 0 && !job.options.val.empty()) {
    job.data.peak_resident = peak_resident_during([&] {
      job.data.held_out = read_dataset({job.options.val}, reading_for(job, reading)).train;
    });
    job.data.resident_bytes += job.data.held_out.resident_bytes();
    if (job.conversations()) {
      fail(job.options.val.string(), " holds conversations. Validate on data of the same kind as ",
           tokens.name());
    }
  } else if (share > 0) {
    const Tokens::Split parts = tokens.split(share);
    job.data.train.tokens = parts.train;
    job.data.held_out.tokens = parts.held_out;
  }
  cut_training_data(job);
}

/// Reads `options.data`, and holds all of it out. Of documents, only whole windows count.
inline void read_evaluation_data(Job& job, const DatasetOptions& reading = {}) {
  JobOptions& options = job.options;
  DatasetOptions own = reading_for(job, reading);
  own.whole_folders = true;
  read_job_data(job, std::move(own));
  std::swap(job.data.train, job.data.held_out);
  if (job.conversations()) {
    default_conversations(options, job.model, evaluation_batch);
  } else {
    default_evaluation_batch(options, job.model);
    Tokens& tokens = job.data.held_out.tokens;
    if (tokens.size() > options.context) {
      tokens = tokens.slice({0, (tokens.size() - 1) / options.context * options.context + 1});
    } else if (tokens.size() > 1) {
      options.context = tokens.size() - 1;
    }
  }
  cut_held_out(job);
}

}  // namespace lockstep::trainer
