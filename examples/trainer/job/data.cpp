#include "trainer/job/data.hpp"

#include <algorithm>
#include <memory>
#include <span>

#include "lockstep/plan/machine.hpp"
#include "lockstep/records/dataset.hpp"
#include "lockstep/train/packed_examples.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/job/options.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

std::string library_sources();  // embed.cmake writes it.

namespace {

/// A little is always allowed, so that a budget that is far too small gets the planner's advice.
std::size_t memory_for_data(const Settings& settings) {
  constexpr std::size_t least = std::size_t{16} << 20U;
  const std::size_t available = memory_limit().bytes;
  const std::size_t held = resident_memory();
  const std::size_t left = settings.memory ? std::max(*settings.memory, held) - held : available;
  return std::max(std::min(left, available), least);
}

/// `adjust` may change the options. Sets `Settings::conversations`.
template <class Adjust>
Dataset read_data(Job& job, const Adjust& adjust) {
  Settings& settings = job.settings;
  settings.date = settings.date.empty() ? todays_date() : settings.date;
  DatasetOptions options = dataset_options(settings, job.model.corpus_options(), job.model.folder);
  options.context = conversation_context(settings, job.model);
  adjust(options);
  Dataset data = read_dataset(settings.data, options);
  show_notes(data.notes);
  settings.conversations = !data.train.examples.empty();
  return data;
}

Dataset embedded_data(const Job& job) {
  const Settings& settings = job.settings;
  const Tokens tokens = job.model.encode(library_sources(), "the library's own sources");
  Dataset data{
      .train = {tokens}, .before_split = tokens, .resident_bytes = tokens.resident_bytes()};
  if (settings.val_fraction > 0 && !settings.val.empty()) {
    data.held_out =
        read_dataset({settings.val}, dataset_options(settings, job.model.corpus_options(), {}))
            .train;
    data.resident_bytes += data.held_out.resident_bytes();
  } else if (settings.val_fraction > 0) {
    const Tokens::Split parts = tokens.split(settings.val_fraction);
    data.train.tokens = parts.train;
    data.held_out.tokens = parts.held_out;
  }
  return data;
}

std::shared_ptr<const Batches> held_out_batches_of(const DatasetPart& part,
                                                   const Settings& settings) {
  if (!settings.conversations) {
    return std::make_shared<HeldOutWindows>(part.tokens, window_options(settings));
  }
  ExampleSampler::Options options = packing_options(settings);
  options.shuffle = false;
  return std::make_shared<PackedExamples>(part.examples, options);
}

/// Of a long stretch, its two ends.
std::string shortened(const ModelSource& model, std::span<const std::int32_t> ids) {
  constexpr std::size_t most = 120;
  return ids.size() <= most
             ? model.decode(ids)
             : model.decode(ids.first(most / 2)) + " ... " + model.decode(ids.last(most / 2));
}

std::string marked_text(const ModelSource& model, const Example& example) {
  constexpr std::size_t most_stretches = 8;
  std::string text;
  std::size_t begin = 0;
  for (std::size_t shown = 0; begin < example.ids.size() && shown < most_stretches; ++shown) {
    std::size_t end = begin;
    while (end < example.ids.size() && example.trained[end] == example.trained[begin]) {
      ++end;
    }
    const std::string stretch =
        shortened(model, std::span(example.ids).subspan(begin, end - begin));
    text += example.trained[begin] != 0 ? "[[" + stretch + "]]" : stretch;
    begin = end;
  }
  return printable(begin < example.ids.size() ? text + " ..." : text);
}

}  // namespace

DatasetOptions dataset_options(const Settings& settings, const CorpusOptions& corpus,
                               const Path& model) {
  const Columns columns{settings.text_column, settings.prompt_column, settings.answer_column};
  try {
    columns.check(settings.as_text);
  } catch (const Error& error) {
    refuse_call(error.what());
  }
  DatasetOptions options{.corpus = corpus,
                         .model = model,
                         .date = settings.date,
                         .columns = columns,
                         .as_text = settings.as_text,
                         .train_on_all = settings.train_on == "all",
                         .held_out = 0};
  options.corpus.encoding = settings.encoding;
  options.corpus.memory = memory_for_data(settings);
  return options;
}

void show_notes(const std::vector<std::string>& notes) {
  for (const std::string& line : notes) {
    note(line);
  }
}

void read_training_data(Job& job) {
  Settings& settings = job.settings;
  job.data =
      settings.data.empty() ? embedded_data(job) : read_data(job, [&](DatasetOptions& options) {
        options.validation = settings.val;
        options.held_out =
            settings.gave("val-fraction") ? std::optional(settings.val_fraction) : std::nullopt;
      });
  const DatasetPart& held_out = job.data.held_out;
  if (settings.conversations) {
    default_conversations(settings, job.model, job.data.train.examples.size() < 500 ? 4 : 8);
    job.batches =
        std::make_shared<PackedExamples>(job.data.train.examples, packing_options(settings));
  } else {
    // Data that is too short even as a whole is refused under its own name.
    const Tokens& whole = job.data.before_split;
    job.batches = std::make_shared<TrainingWindows>(
        whole.size() > settings.context ? job.data.train.tokens : whole, window_options(settings));
    if (settings.val_fraction > 0 && held_out.tokens.size() < 2) {
      fail(held_out.name(), " is too short: validation needs 2 tokens, and it has ",
           held_out.tokens.size(), ". Hold out more, or none with --val-fraction 0");
    }
  }
  if (!held_out.empty()) {
    job.validation = held_out_batches_of(held_out, settings);
  }
}

void read_evaluation_data(Job& job) {
  Settings& settings = job.settings;
  job.data = read_data(job, [](DatasetOptions& options) { options.whole_folders = true; });
  std::swap(job.data.train, job.data.held_out);
  Tokens& tokens = job.data.held_out.tokens;
  if (settings.conversations) {
    default_conversations(settings, job.model, settings.batch);
  } else if (tokens.size() > settings.context) {  // Whole windows only.
    tokens = tokens.slice({0, (tokens.size() - 1) / settings.context * settings.context + 1});
  } else if (tokens.size() > 1) {
    settings.context = tokens.size() - 1;
  }
  job.validation = held_out_batches_of(job.data.held_out, settings);
}

void describe_data(const Job& job) {
  const DatasetPart& train = job.data.train;
  const DatasetPart& held_out = job.data.held_out;
  if (!job.settings.conversations) {
    note("Data: ", count_text(train.tokens.size()), " tokens in ", train.name(), ", and ",
         count_text(held_out.tokens.size()), " held out");
    return;
  }
  const Examples::Size size = train.examples.total();
  note("Data: ", count_text(train.examples.size()), " to train on, and ",
       count_text(held_out.examples.size()), " held out. An epoch reads ", count_text(size.inputs),
       " tokens, and learns ", count_text(size.targets));
  note("The first, with what it learns in double brackets:\n\n",
       marked_text(job.model, train.examples[0]), "\n");
}

}  // namespace lockstep::trainer
