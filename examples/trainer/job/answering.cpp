#include "trainer/job/answering.hpp"

#include <algorithm>
#include <array>
#include <variant>

#include "lockstep/models/generator.hpp"
#include "lockstep/optim/sgd.hpp"
#include "lockstep/plan/plan.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// Of one rank, in bytes.
struct GenerationMemory {
  std::size_t pass = 0;
  std::size_t per_token = 0;
};

GenerationMemory generation_memory(const Job& job, std::size_t sequences) {
  const Settings& settings = job.settings;
  const ModelSizes sizes = sizes_of(job.model.config);
  const auto* const llama = std::get_if<LlamaConfig>(&job.model.config);
  const DecoderParts parts = detail::parts_of(job.model.config);
  const std::size_t inner = std::max(llama != nullptr ? llama->inner : 0, 4 * sizes.width);
  const std::size_t number = settings.build.dtype == DType::float64 ? 8 : 4;
  const std::size_t pass = (Generator::pass_tokens + sequences) * (3 * inner + 6 * sizes.width) +
                           sequences * (sizes.vocabulary + 2 * parts.cached_per_sequence);
  return {pass * number, parts.cached_per_token * number};
}

std::size_t bytes_of_weights(const Job& job) {
  const Settings& settings = job.settings;
  const auto model = job.build_model();
  const RankPlan weights = plan<SGD>(*model, {.world = static_cast<int>(settings.layout.world),
                                              .stage = settings.layout.zero,
                                              .sharding = settings.sharding,
                                              .remote = settings.layout.remote})[0];
  return weights.at_peak.total();
}

}  // namespace

std::size_t generation_bytes(const Job& job, std::size_t sequences, std::size_t cache_tokens) {
  const GenerationMemory memory = generation_memory(job, sequences);
  return memory.pass + detail::cache_room(cache_tokens) * memory.per_token;
}

void default_answers(Settings& settings) {
  if (!settings.gave("tokens")) {
    settings.sampling.tokens = 1000;
  }
  if (!settings.gave("temperature") && !settings.gave("top-k") && !settings.gave("top-p")) {
    settings.sampling.temperature = 0;
  }
}

ChatFormat chat_format(const Job& job) {
  const Settings& settings = job.settings;
  ChatFormat format(job.model.tokenizer,
                    ChatTemplate::choose(job.model.folder, settings.reading.chat_template, ""),
                    settings.reading.date);
  if (settings.gave("chat-template") && !format.end_of_turn()) {
    refuse_call("--chat-template ", settings.reading.chat_template,
                " ends an answer with no token of ", settings.model.name,
                ", so answers would never end. Give one that writes eos_token");
  }
  if (!format.has_template()) {
    if (settings.gave("system")) {
      refuse_call("--system needs a chat template, but ", settings.model.name,
                  " has none. Give one with --chat-template");
    }
    note(settings.model.name,
         " has no chat template, so it continues each message by itself, with no history");
  }
  return format;
}

std::vector<TokenIds> prompts_of(const Job& job, ChatFormat& format,
                                 const std::vector<Query>& queries, const MemoryLimit& budget) {
  job.model.require_text("prompts");
  const std::size_t positions = job.model.positions();
  const std::size_t vocabulary = job.model.vocabulary();
  std::size_t too_long = 0;
  const auto prompt_of = [&](Conversation conversation) {
    jinja::Values& messages = conversation.messages;
    if (job.settings.gave("system") && messages.front().find("role")->text() != "system") {
      conversation.add("system", to_valid_utf8(job.settings.reading.system));
      std::rotate(messages.begin(), messages.end() - 1, messages.end());
    }
    TokenIds prompt = format.prompt(conversation);
    check_vocabulary(prompt, vocabulary, "the prompt", 0);
    if (prompt.size() <= positions) {
      return prompt;
    }
    if (!job.settings.reading.skip_long) {
      fail("the prompt has ", prompt.size(), " tokens, but the model has ", positions,
           " positions. Shorten it, or give --skip-long to go on without it");
    }
    ++too_long;
    return TokenIds();
  };
  std::vector<TokenIds> prompts;
  prompts.reserve(queries.size());
  std::size_t bytes = 0;  // Each prompt repeats the template and the system message.
  for (const Query& query : queries) {
    prompts.push_back(at_line(query.file, query.line, [&] {
      return query.has_prompt() ? prompt_of(query.conversation) : TokenIds();
    }));
    if (bytes += prompts.back().capacity() * sizeof(std::int32_t); bytes > budget.bytes / 2) {
      fail("the first ", prompts.size(), " prompts take over half of the ", size_text(budget.bytes),
           " that ", budget.source, " allows. Answer the records in several parts");
    }
  }
  if (too_long > 0) {
    note("Skipped ", counted(too_long, "prompt"), " of more than ", positions, " tokens");
  }
  return prompts;
}

BatchOptions fit_generation(Job& job, const std::vector<TokenIds>& prompts,
                            const MemoryLimit& budget, Ranks& processes) {
  Layout& layout = job.settings.layout;
  BatchOptions batching;
  if (job.settings.gave("batch")) {
    batching.sequences = job.settings.batching.batch;
  }
  const std::size_t sequences = std::min(batching.sequences, prompts.size());
  std::size_t longest = 0;
  for (const TokenIds& prompt : prompts) {
    longest = std::max(longest, prompt.size());
  }
  longest = std::min(longest + job.settings.sampling.tokens, job.model.positions());
  const std::size_t sharers = layout.remote ? 1 : layout.world;
  std::array resident{static_cast<std::int64_t>(resident_memory())};
  processes.all_reduce(std::span{resident}, Op::max);  // So that all choose the same.
  const auto held = static_cast<std::size_t>(resident[0]);
  const bool chooses_stage = layout.zero == Layout::auto_zero;
  for (layout.zero = chooses_stage ? 0 : layout.zero;; layout.zero = 3) {
    const std::size_t least =
        held + sharers * (bytes_of_weights(job) + generation_bytes(job, sequences, longest));
    if (least <= budget.bytes) {
      const std::size_t spare =
          (budget.bytes - least) / sharers / generation_memory(job, sequences).per_token;
      // A token takes at most twice its room, and half of what is spare stays free.
      batching.cache_tokens = std::min(batching.cache_tokens, longest + spare / 4);
      return batching;
    }
    if (!chooses_stage || layout.zero == 3) {
      fail("answering needs ", size_text(least), " of memory, but ", budget.source, " is ",
           size_text(budget.bytes), ". Try ", sharers > 1 ? "--world 1, " : "",
           "a lower --tokens or --batch, or --base-type q8");
    }
  }
}

}  // namespace lockstep::trainer
