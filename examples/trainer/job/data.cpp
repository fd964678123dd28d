// Reading a job's data, and cutting it into batches.

#include <memory>
#include <string>

#include "trainer/job/job.hpp"
#include "trainer/job/options.hpp"

namespace lockstep::trainer {

std::string library_sources();  // embed.cmake writes it.

namespace {

CorpusOptions corpus_options(const Job& job) {
  CorpusOptions options = job.model.corpus_options();
  options.encoding = job.settings.encoding;
  return options;
}

}  // namespace

void read_training_data(Job& job) {
  const Settings& settings = job.settings;
  const CorpusOptions options = corpus_options(job);
  job.train = settings.data.empty()
                  ? job.model.encode(library_sources(), "the library's own sources")
                  : read_tokens(settings.data, options);
  // Data that is too short even as a whole is refused under its own name.
  if (settings.val_fraction > 0 && settings.val.empty() && job.train.size() > settings.context) {
    const Tokens::Split parts = job.train.split(settings.val_fraction);
    job.train = parts.train;
    job.held_out = parts.held_out;
  }
  job.batches = std::make_shared<TrainingWindows>(job.train, window_options(settings));
  if (settings.val_fraction == 0) {
    return;
  }
  if (!settings.val.empty()) {
    job.held_out = read_tokens({settings.val}, options);
  }
  if (job.held_out.size() < 2) {
    fail(job.held_out.name(), " is too short: validation needs 2 tokens, and it has ",
         job.held_out.size(), ". Hold out more, or none with --val-fraction 0");
  }
  job.validation = std::make_shared<HeldOutWindows>(job.held_out, window_options(settings));
}

void read_evaluation_data(Job& job) {
  Settings& settings = job.settings;
  job.held_out = read_tokens(settings.data, corpus_options(job));
  if (job.held_out.size() > settings.context) {  // Whole windows only.
    job.held_out = job.held_out.slice(
        {0, (job.held_out.size() - 1) / settings.context * settings.context + 1});
  } else if (job.held_out.size() > 1) {
    settings.context = job.held_out.size() - 1;
  }
  job.validation = std::make_shared<HeldOutWindows>(job.held_out, window_options(settings));
}

}  // namespace lockstep::trainer
