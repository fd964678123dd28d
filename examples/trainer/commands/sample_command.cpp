// `lockstep sample`: continues a prompt, printing each token as it is drawn.

#include <unistd.h>

#include <string>
#include <utility>
#include <vector>

#include "lockstep/train/inference.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/job/forecast.hpp"
#include "trainer/job/replica.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"

namespace lockstep::trainer {
namespace {

/// With no prompt, the model starts as it would after a document, or else after a line.
std::vector<std::int32_t> prompt_ids(const Job& job, const SamplingOptions& options) {
  if (const Tokens ids = job.model.encode(job.settings.prompt, "--prompt"); !ids.empty()) {
    return ids.to_vector();
  }
  return options.stop_token ? std::vector{*options.stop_token} : job.model.encode("\n").to_vector();
}

}  // namespace

void sample_command(Settings& settings) {
  const Job job = make_inference_job(settings);
  const Settings& flags = job.settings;
  require_room(job);
  SamplingOptions options{
      .tokens = flags.tokens,
      .temperature = flags.temperature,
      .top_k = flags.top_k,
      .seed = flags.seed,
      .stop_token = job.model.tokenizer ? job.model.tokenizer->end_of_text() : std::nullopt};
  const std::vector<std::int32_t> prompt = prompt_ids(job, options);

  Utf8Stream stream;
  const auto show = [&](const std::string& text) {
    if (!flags.json) {
      print(::isatty(STDOUT_FILENO) != 0 ? printable(text) : text);
    }
  };
  options.on_token = [&](std::int32_t id) { show(stream.push(job.model.decode({&id, 1}))); };

  on_each_rank(flags, [&](Ranks& ranks) {
    const Replica replica(job, ranks, Weights::pretrained);
    show(stream.push(flags.prompt));
    const std::vector<std::int32_t> ids = generate_sharded(*replica.model, ranks, prompt, options);
    show(stream.finish() + '\n');
    if (flags.json) {
      const std::string completion = job.model.decode(ids);
      print_json({{"text", flags.prompt + completion}, {"completion", completion}, {"ids", ids}});
    }
  });
}

}  // namespace lockstep::trainer
