#include "trainer/job/quiz.hpp"

#include <algorithm>
#include <span>
#include <string_view>
#include <utility>

#include "lockstep/train/inference.hpp"
#include "lockstep/train/stop_signals.hpp"
#include "trainer/job/queries.hpp"
#include "trainer/run/closing_sample.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

std::string_view without_outer_spaces(std::string_view text) {
  constexpr std::string_view spaces = " \t\n\v\f\r";
  text.remove_prefix(std::min(text.find_first_not_of(spaces), text.size()));
  return text.substr(0, text.find_last_not_of(spaces) + 1);
}

/// What follows a reasoning model's thought, which its template may add to every answer. While the
/// thought is unfinished, that is nothing.
std::string_view after_thought(std::string_view text) {
  constexpr std::string_view closing = "</think>";
  text = without_outer_spaces(text);
  if (!text.starts_with("<think>")) {
    return text;
  }
  const std::size_t end = text.find(closing);
  return end == std::string_view::npos ? ""
                                       : without_outer_spaces(text.substr(end + closing.size()));
}

/// An answer that is all thought is compared whole, since it would otherwise match any such.
std::string_view scored_part(std::string_view text, std::string_view right_answer) {
  return after_thought(right_answer).empty() ? without_outer_spaces(text) : after_thought(text);
}

/// Each prompt's text without the tokens that all start or end with, which are the template's.
std::vector<std::string> differing_parts(const Job& job, const std::vector<TokenIds>& prompts) {
  const TokenIds& first = prompts.front();
  auto start = static_cast<std::ptrdiff_t>(first.size());
  std::ptrdiff_t end = start;
  for (const TokenIds& ids : prompts) {
    start = std::min(start, std::ranges::mismatch(ids, first).in1 - ids.begin());
    end =
        std::min(end, std::mismatch(ids.rbegin(), ids.rend(), first.rbegin(), first.rend()).first -
                          ids.rbegin());
  }
  std::vector<std::string> texts;
  texts.reserve(prompts.size());
  for (const TokenIds& ids : prompts) {
    const bool differs = start + end < static_cast<std::ptrdiff_t>(ids.size());
    texts.push_back(to_valid_utf8(
        job.model.decode(differs ? TokenIds(ids.begin() + start, ids.end() - end) : ids)));
  }
  return texts;
}

}  // namespace

bool is_exact_match(std::string_view text, std::string_view right_answer) {
  return scored_part(text, right_answer) == scored_part(right_answer, right_answer);
}

std::optional<ExactMatch> Quiz::score(const Job& job, LanguageModel& model, const Ranks& ranks,
                                      std::size_t most_misses) const {
  // An answer ends as soon as it cannot match, so a model that rambles costs no more.
  BatchOptions strict = batching;
  strict.is_complete = [&](std::size_t index, std::span<const std::int32_t> ids) {
    const std::string text = job.model.decode(ids);
    const std::string& right = answers[index];
    return !std::string_view("<think>").starts_with(without_outer_spaces(text)) &&
           !scored_part(right, right).starts_with(scored_part(text, right));
  };
  const std::vector<TokenIds> given = generate_batch(model, ranks, prompts, sampling, strict);
  if (given.empty()) {
    return std::nullopt;
  }
  ExactMatch result{.records = prompts.size()};
  std::vector<TokenIds> missed;
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    if (is_exact_match(job.model.decode(given[index]), answers[index])) {
      ++result.matches;
      continue;
    }
    if (given[index].size() == sampling.tokens && !strict.is_complete(index, given[index])) {
      ++result.truncated;
    }
    if (missed.size() < most_misses) {
      missed.push_back(prompts[index]);
      result.misses.push_back({questions[index], answers[index], ""});
    }
  }
  SamplingOptions brief = sampling;
  brief.tokens = std::min<std::size_t>(sampling.tokens, 64);
  const std::vector<TokenIds> whole =
      generate_batch(model, ranks, missed, brief,
                     {.sequences = batching.sequences, .cache_tokens = batching.cache_tokens});
  for (std::size_t index = 0; index < whole.size(); ++index) {
    result.misses[index].prediction = to_valid_utf8(job.model.decode(whole[index]));
  }
  return result;
}

Quiz quiz_of_files(Job& job, const MemoryLimit& budget, Ranks& processes) {
  std::vector<Query> queries = queries_of(job.settings);
  const std::size_t unanswered =
      std::erase_if(queries, [](const Query& query) { return !query.answer; });
  ChatFormat format = chat_format(job);
  std::vector<TokenIds> prompts = prompts_of(job, format, queries, budget);
  Quiz quiz{.sampling = job.settings.sampling};
  quiz.sampling.stop_tokens = format.end_tokens();
  for (std::size_t index = 0; index < queries.size(); ++index) {
    if (!prompts[index].empty()) {
      quiz.prompts.push_back(std::move(prompts[index]));
      quiz.questions.push_back(queries[index].text());
      quiz.answers.push_back(queries[index].answer.value_or(""));
    }
  }
  if (quiz.prompts.empty()) {
    fail("--generate needs records that end with an answer, but ", corpus_name(job.settings.data),
         " has none. To answer prompts, use lockstep predict");
  }
  if (unanswered > 0) {
    note("The exact match leaves out ", counted(unanswered, "record"), " with no last answer");
  }
  quiz.batching = fit_generation(job, quiz.prompts, budget, processes);
  return quiz;
}

std::optional<Quiz> quiz_of_held_out(const Job& job) {
  constexpr std::size_t short_answer = 32;  // In tokens.
  const Settings& settings = job.settings;
  const Examples examples = job.data.held_out.examples.trained_on_all(false);
  const TokenIds& ends = job.data.end_tokens;
  // Scoring a record twice costs about as much as training on it once.
  const std::size_t affordable = settings.loop.steps * settings.batching.batch / 16;
  const std::size_t count = std::min(examples.size(), std::clamp<std::size_t>(affordable, 16, 500));
  Quiz quiz;
  std::size_t short_ones = 0;
  std::size_t longest = 0;
  std::size_t all_tokens = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const Example example = examples[chunk_at(examples.size(), count, index).begin];
    const auto last = std::find(example.trained.rbegin(), example.trained.rend(), 1);
    const auto end = example.ids.begin() + (example.trained.rend() - last);
    const auto begin = end - (std::find(last, example.trained.rend(), 0) - last);
    if (begin == example.ids.begin() || std::count(ends.begin(), ends.end(), *(end - 1)) == 0) {
      continue;  // It was truncated, or the model has no token that ends an answer.
    }
    const TokenIds answer(begin, end - 1);
    complete_prompt(job, quiz.prompts.emplace_back(example.ids.begin(), begin));
    quiz.answers.push_back(to_valid_utf8(job.model.decode(answer)));
    short_ones += answer.size() <= short_answer ? 1 : 0;
    longest = std::max(longest, answer.size());
    all_tokens += example.ids.size();
  }
  if (count == 0 || 10 * short_ones < 9 * count) {
    return std::nullopt;
  }
  quiz.questions = differing_parts(job, quiz.prompts);
  quiz.sampling = {.tokens = longest + 8, .temperature = 0, .stop_tokens = ends};
  // With no more tokens than a micro-batch has, it needs less memory than a step.
  quiz.batching = {.sequences = 16,
                   .cache_tokens = settings.batching.micro_batch * all_tokens / count,
                   .should_stop = stop_requested};
  return quiz;
}

}  // namespace lockstep::trainer
