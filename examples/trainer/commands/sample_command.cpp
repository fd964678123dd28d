// `lockstep sample`: continues a prompt, printing each token as it is drawn.

#include <optional>
#include <string>
#include <vector>

#include "lockstep/chat/chat_format.hpp"
#include "lockstep/train/inference.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/forecast/fit.hpp"
#include "trainer/job/classifier_job.hpp"
#include "trainer/job/make_job.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/ranks.hpp"

namespace lockstep::trainer {
namespace {

/// With no prompt, the model starts as it would at or after a document, or else after a line.
std::vector<std::int32_t> prompt_ids(const Job& job, const std::string& prompt) {
  const std::optional<Tokenizer>& tokenizer = job.model.tokenizer;
  std::vector<std::int32_t> ids = job.model.encode(prompt, "--prompt").to_vector();
  if (const auto first = tokenizer ? tokenizer->first_token() : std::nullopt) {
    ids.insert(ids.begin(), *first);
  }
  if (!ids.empty()) {
    return ids;
  }
  const auto end = tokenizer ? tokenizer->end_of_text() : std::nullopt;
  return end ? std::vector{*end} : job.model.encode("\n").to_vector();
}

}  // namespace

void sample_command(Settings& settings) {
  const Job job = inference_job(settings);
  require_language_model(job.model, "sample");
  require_room(job);
  SamplingOptions options = settings.sampling;
  options.stop_tokens =
      ChatFormat(job.model.tokenizer, ChatTemplate::find(job.model.folder)).end_tokens();
  const std::vector<std::int32_t> prompt = prompt_ids(job, settings.prompt);

  Utf8Stream stream;
  const auto show = [&](const std::string& text) {
    if (!settings.out.json) {
      print_generated(text);
    }
  };
  options.on_token = [&](std::int32_t id) { show(stream.push(job.model.decode({&id, 1}))); };

  on_each_rank(settings, [&](Ranks& ranks) {
    const Replica replica(job, ranks);
    show(stream.push(settings.prompt));
    const std::vector<std::int32_t> ids = generate_sharded(replica.model(), ranks, prompt, options);
    show(stream.finish() + '\n');
    if (settings.out.json) {
      const std::string completion = job.model.decode(ids);
      print_json(
          {{"text", settings.prompt + completion}, {"completion", completion}, {"ids", ids}});
    }
  });
}

}  // namespace lockstep::trainer
