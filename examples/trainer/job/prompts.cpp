#include "trainer/job/prompts.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/records/copies.hpp"
#include "lockstep/records/splits.hpp"
#include "lockstep/train/grpo.hpp"
#include "trainer/job/answering.hpp"
#include "trainer/job/data.hpp"
#include "trainer/job/defaults.hpp"
#include "trainer/job/queries.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// Those of `all` whose mark is `wanted`.
Prompts marked(const Prompts& all, const std::vector<bool>& marks, bool wanted) {
  Prompts some;
  for (std::size_t index = 0; index < marks.size(); ++index) {
    if (marks[index] == wanted) {
      some.queries.push_back(all.queries[index]);
      some.ids.push_back(all.ids[index]);
    }
  }
  return some;
}

std::vector<std::uint64_t> keys_of(const Prompts& prompts) {
  std::vector<std::uint64_t> keys(prompts.ids.size());
  std::ranges::transform(prompts.ids, keys.begin(), hash_ids);
  return keys;
}

Prompts prompts_in(const std::vector<CorpusFile>& files, const std::string& name, const Job& job,
                   ChatFormat& format, ReadingNotes& notes) {
  const DatasetOptions reading = query_options(job.settings);
  Prompts all{.queries = read_queries(files, name, reading)};
  all.ids = prompts_of(job, format, all.queries, {reading.corpus.memory, "the memory"});
  const std::size_t context = conversation_context(job.settings, job.model);
  std::vector<bool> usable(all.ids.size());
  std::size_t too_long = 0;
  for (std::size_t index = 0; index < usable.size(); ++index) {
    const Query& query = all.queries[index];
    const std::size_t length = all.ids[index].size();
    const bool lacks_answer = job.settings.objective.rewards_exact_match && !query.answer;
    usable[index] = length > 0 && length <= context && !lacks_answer;
    too_long += length > context ? 1 : 0;
    if (!usable[index]) {
      notes.count("Skipped", "record",
                  length == 0    ? "with no prompt"
                  : lacks_answer ? "with no answer to match"
                                 : concat("whose prompt passes the --context of ", context),
                  query.file, query.line);
    }
  }
  if (10 * too_long > usable.size() &&
      (!job.settings.reading.skip_long || too_long == usable.size())) {
    fail(too_long, " of the ", counted(usable.size(), "prompt"), " in ", name,
         " pass the --context of ", context,
         " tokens. Give a larger --context, or --skip-long to go on without them");
  }
  if (std::ranges::count(usable, true) == 0) {
    fail("--reward exact needs records that end with an answer, but ", name,
         " has none. Its first has ", listed(names_in(all.queries.front().fields)),
         ". Name two with --prompt-column and --answer-column, or give a --reward-command");
  }
  return marked(all, usable, true);
}

/// An exact match is no longer than the right answer, unless the model thinks first.
void settle_answer_tokens(Job& job, const Prompts& prompts) {
  std::size_t& tokens = job.settings.sampling.tokens;
  const bool given = job.settings.gave("tokens");
  tokens = given ? tokens : 256;
  if (!job.settings.objective.rewards_exact_match) {
    return;
  }
  std::size_t longest = 0;
  std::size_t too_long = 0;
  for (const Query& query : prompts.queries) {
    const std::size_t length = job.model.encode(query.answer.value_or("")).size();
    longest = std::max(longest, length);
    too_long += length > tokens ? 1 : 0;
  }
  if (!given) {
    const bool thinks = job.model.encode("<think>").size() == job.model.encode("<").size();
    tokens = longest + (thinks ? tokens : 8);
  } else if (too_long > 0) {
    note("Warning: --tokens ", tokens, " is too few to match ", counted(too_long, "answer"));
  }
}

}  // namespace

void read_prompts(Job& job) {
  Settings& settings = job.settings;
  const DatasetOptions& given = settings.reading;
  ReadingNotes notes;
  const SplitFiles files = choose_files(settings.data, given, notes);
  const std::string name = corpus_name(settings.data);
  ChatFormat format = chat_format(job);
  Prompts train = prompts_in(files.train, name, job, format, notes);
  note("Read ", counted(train.ids.size(), "prompt"), " from ", name);
  settle_answer_tokens(job, train);
  Prompts held;
  if (!files.validation.empty()) {
    held = prompts_in(files.validation, given.validation.empty() ? name : given.validation.string(),
                      job, format, notes);
    const std::vector<bool> copies = copies_among(keys_of(train), keys_of(held));
    const auto count = static_cast<std::size_t>(std::ranges::count(copies, true));
    if (count == copies.size()) {
      notes.add("All the training prompts are held out too, so those cannot show overfitting");
    } else if (count > 0) {
      train = marked(train, copies, false);
      notes.add(
          concat("Skipped ", counted(count, "training prompt"), " that the held-out data has too"));
    }
  } else if (given.held_out != 0.0) {
    const std::vector<bool> drawn =
        draw_distinct(keys_of(train), given.held_out.value_or(usual_share_of(train.ids.size())));
    held = marked(train, drawn, true);
    train = marked(train, drawn, false);
  }
  std::ranges::for_each(notes.lines(), quote);

  job.data = {.train = {.examples = GRPO::prompts(train.ids, name)},
              .held_out = {.examples = GRPO::prompts(held.ids, "the held-out prompts")},
              .end_tokens = format.end_tokens()};
  for (const Prompts* part : {&train, &held}) {
    for (std::size_t index = 0; index < part->ids.size(); ++index) {
      job.data.resident_bytes += sizeof(Query) + 2 * part->queries[index].fields.bytes() +
                                 2 * part->ids[index].size() * sizeof(std::int32_t);
    }
  }
  job.prompts = std::make_shared<const Prompts>(std::move(train));
  job.held_out_prompts = std::make_shared<const Prompts>(std::move(held));
}

}  // namespace lockstep::trainer
