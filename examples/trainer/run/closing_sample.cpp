#include "trainer/run/closing_sample.hpp"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "lockstep/train/inference.hpp"

namespace lockstep::trainer {

void complete_prompt(const Job& job, std::vector<std::int32_t>& prompt) {
  const std::span<const std::int32_t> ending = job.data.prompt_end;
  const std::string text = job.model.decode(prompt);
  for (std::size_t present = ending.size(); present > 0; --present) {
    if (text.ends_with(job.model.decode(ending.first(present)))) {
      const std::span<const std::int32_t> rest = ending.subspan(present);
      prompt.insert(prompt.end(), rest.begin(), rest.end());
      return;
    }
  }
}

namespace {

/// The model gets a conversation up to its first answer, and gives its own.
std::pair<std::string, std::string> closing_answer(const Job& job, const Examples& examples,
                                                   LanguageModel& model, const Ranks& ranks) {
  const Example example = examples.trained_on_all(false)[0];
  const auto answer = std::find(example.trained.begin(), example.trained.end(), 1);
  const auto length = static_cast<std::size_t>(std::count(answer, example.trained.end(), 1));
  std::vector<std::int32_t> prompt(example.ids.begin(),
                                   example.ids.begin() + (answer - example.trained.begin()));
  complete_prompt(job, prompt);
  const std::size_t most = job.prompts ? job.settings.sampling.tokens : 2 * length + 16;
  const std::vector<std::int32_t> ids =
      generate_sharded(model, ranks, prompt,
                       {.tokens = std::min<std::size_t>(most, 200),
                        .temperature = 0,
                        .stop_tokens = job.data.end_tokens});
  return {to_valid_utf8(job.model.decode(prompt)), to_valid_utf8(job.model.decode(ids))};
}

}  // namespace

std::pair<std::string, std::string> closing_sample(const Job& job, LanguageModel& model,
                                                   const Ranks& ranks) {
  const Settings& settings = job.settings;
  set_matmul(model, Matmul::fp32);  // Rounding every weight for one token would not pay.
  const DatasetPart& part = job.data.held_out.empty() ? job.data.train : job.data.held_out;
  if (job.conversations()) {
    return closing_answer(job, part.examples, model, ranks);
  }
  const Tokens& data = part.tokens;
  const std::size_t given = std::min<std::size_t>(data.size(), 8);
  std::vector<std::int32_t> ids = data.slice({0, given}).to_vector();
  // Each token costs a pass over the weights, so a large model or a short run gets few.
  const std::size_t end =
      given + std::clamp<std::size_t>(
                  std::min(500'000'000 / job.parameters, 2 * settings.loop.steps), 16, 600);

  // The model may have more positions than the job has trained, so it is shown no more than those.
  for (std::size_t length = given; length < end;) {
    const std::size_t shown = std::min(length, ceil_div(settings.batching.context, 2));
    const std::size_t count = std::min(end - length, settings.batching.context + 1 - shown);
    const std::vector<std::int32_t> more = generate_sharded(
        model, ranks, std::span(ids).last(shown),
        {.tokens = count, .temperature = 0.8, .top_k = 40, .seed = settings.build.seed + length});
    ids.insert(ids.end(), more.begin(), more.end());
    length += count;
  }
  Utf8Stream text;  // The prompt may end within a character.
  std::string prompt = text.push(job.model.decode(std::span(ids).first(given)));
  const std::string rest = text.push(job.model.decode(std::span(ids).subspan(given)));
  return {std::move(prompt), rest + text.finish()};
}

}  // namespace lockstep::trainer
