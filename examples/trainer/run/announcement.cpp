#include "trainer/run/announcement.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/parallel/detail/partition.hpp"
#include "lockstep/plan/layouts.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/report/scores.hpp"
#include "trainer/report/summary.hpp"
#include "trainer/report/text.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {

namespace {

/// Of a long stretch, its two ends.
std::string ends_of(const ModelSource& model, std::span<const std::int32_t> ids) {
  constexpr std::size_t most = 120;
  if (ids.size() <= most) {
    return model.decode(ids);
  }
  // A token may end within a character.
  std::string tail = model.decode(ids.last(most / 2));
  tail.erase(tail.begin(), std::find_if_not(tail.begin(), tail.end(), continues_character));
  return Utf8Stream().push(model.decode(ids.first(most / 2))) + " ... " + tail;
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
    const std::string stretch = ends_of(model, std::span(example.ids).subspan(begin, end - begin));
    text += example.trained[begin] != 0 ? "[[" + stretch + "]]" : stretch;
    begin = end;
  }
  return printable(begin < example.ids.size() ? text + " ..." : text);
}

/// The labels with their numbers of texts, which shows a stray one. Of many, only the extremes.
std::string label_counts(const Dataset& data) {
  std::vector<std::pair<std::size_t, std::string>> counts;
  counts.reserve(data.labels.size());
  for (const std::string& label : data.labels) {
    counts.emplace_back(0, label);
  }
  for (std::size_t index = 0; index < data.train.examples.size(); ++index) {
    ++counts[static_cast<std::size_t>(data.train.examples[index].ids.back())].first;
  }
  std::sort(counts.rbegin(), counts.rend());
  constexpr std::size_t at_each_end = 4;
  std::string text;
  for (std::size_t place = 0; place < counts.size(); ++place) {
    if (place < at_each_end || place + at_each_end >= counts.size()) {
      text += concat(place == 0 ? "" : ", ", listed({counts[place].second}), ' ',
                     count_text(counts[place].first));
    } else if (place == at_each_end) {
      text += ", ...";
    }
  }
  return text;
}

void describe_data(const Job& job) {
  const DatasetPart& train = job.data.train;
  const DatasetPart& held_out = job.data.held_out;
  if (!job.packs()) {
    note("Data: ", count_text(train.tokens.size()), " tokens in ", train.name(), ", and ",
         count_text(held_out.tokens.size()), " held out");
    return;
  }
  const Examples::Size size = train.examples.total();
  if (job.classifies()) {
    const std::vector<std::int32_t> first = train.examples[0].ids;
    note("Data: ", count_text(train.examples.size()), " texts to train on, with ",
         job.data.labels.size(), " labels, and ", count_text(held_out.examples.size()),
         " held out. An epoch reads ", count_text(size.inputs), " tokens");
    quote("Texts for each label: " + label_counts(job.data));
    note("The first is labelled ", job.data.labels[static_cast<std::size_t>(first.back())], ": ",
         ends_of(job.model, std::span(first).first(first.size() - 1)));
    return;
  }
  const std::string counts =
      concat("Data: ", count_text(train.examples.size()), " to train on, and ",
             count_text(held_out.examples.size()), " held out");
  std::string first = marked_text(job.model, train.examples[0]);
  if (job.prompts) {
    const std::optional<std::string>& answer = job.prompts->queries.front().answer;
    const bool exact = job.settings.objective.rewards_exact_match;
    note(counts, ". The first prompt",
         exact ? ", with the answer to match in double brackets:" : ":");
    first += exact ? "[[" + printable(excerpt(answer.value_or(""), 400)) + "]]" : "";
  } else if (!train.rejected.empty()) {
    note(counts, ". The first, with the chosen and then the rejected answer in double brackets:");
    Example other = train.rejected[0];
    const auto prompt = std::ranges::find(other.trained, 1) - other.trained.begin();
    other.ids.erase(other.ids.begin(), other.ids.begin() + prompt);
    other.trained.erase(other.trained.begin(), other.trained.begin() + prompt);
    first += "\n" + marked_text(job.model, other);
  } else {
    note(counts, ". An epoch reads ", count_text(size.inputs), " tokens, and learns ",
         count_text(size.targets));
    note("The first, with what it learns in double brackets:");
  }
  std::istringstream lines('\n' + first + "\n\n");
  for (std::string line; std::getline(lines, line);) {
    quote(line);
  }
}

/// Where the pipeline cuts the model. Its links are the embedding, the blocks and the head.
void describe_stages(const Job& job) {
  const auto model = job.build_model();
  const Partition partition(find_units(*model), job.settings.layout.pipeline, 1);
  std::string counts;
  for (const Range links : partition.links()) {
    const Range blocks = overlap(links, {1, sizes_of(job.model.config).layers + 1});
    counts += concat(counts.empty() ? "" : " + ", blocks.size());
  }
  note("The stages have ", counts, " layers, between the embedding and the head");
}

}  // namespace

void announce_run(const Job& job) {
  const Settings& settings = job.settings;
  note(job.model.description(), ": ", count_text(job.parameters), " parameters",
       job.trainable < job.parameters ? ", " + count_text(job.trainable) + " of them trained" : "");
  if (settings.adapts()) {
    const AdapterOptions& adapters = settings.adapters;
    note("Adapters of rank ", adapters.rank, " and alpha ", adapters.alpha_or_default(),
         ", on a frozen base in ", name_of(settings.build.base_type.value_or(BaseType::f32)));
  }
  if (job.objective() != Objective::likelihood) {
    note(objective_text(job));
  }
  describe_data(job);
  const double epochs = static_cast<double>(settings.loop.steps) / job.batches->steps_per_epoch();
  note(settings.loop.steps, settings.loop.steps == 1 ? " step of " : " steps of ", batch_text(job),
       " (", fixed_text(epochs, epochs < 1 ? 2 : 1), " epochs), on ", placement_text(settings));
  if (constexpr double many_epochs = 5; epochs > many_epochs) {
    note("Warning: this run reads its data ", fixed_text(epochs, epochs < 10 ? 1 : 0),
         " times, so the model may learn it by heart. --epochs 3 is usually enough");
  }
  if (settings.sync_every > 1 && settings.loop.steps < least_outer_steps * settings.sync_every) {
    note("Warning: DiLoCo learns less than other recipes in fewer than ", least_outer_steps,
         " outer steps, and this run has ", settings.loop.steps / settings.sync_every,
         ". Lower --sync-every");
  }
  if (settings.layout.pipeline > 1) {
    describe_stages(job);
  }
  if (const std::size_t rounds = job.rounds(); rounds < 3 * (settings.layout.pipeline - 1)) {
    note("Each stage will be idle for ",
         fixed_text(100 * pipeline_bubble(settings.layout.pipeline, rounds), 0),
         "% of a step. More micro-batches shrink that: ",
         settings.batching.micro_batch > 1 ? "give --micro-batch 1" : "raise --batch");
  }
  if (job.busy_ranks() < settings.layout.world) {
    note("Only ", job.busy_ranks(),
         " of the ranks will compute, as a step has no more micro-batches. ",
         "Lower --micro-batch or raise --batch",
         job.conversations() ? ". Each micro-batch computes a shared prefix again" : "");
  }
  if (settings.out.path.empty()) {
    note("Nothing will be saved");
  } else {
    note("The run is saved in ", settings.out.path.string());
  }
  if (!job.model.weights.empty() && settings.data.empty()) {
    note("Warning: there is no --data, so the model will learn Lockstep's own C++ sources");
  }
}

}  // namespace lockstep::trainer
