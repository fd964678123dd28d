#include "trainer/job/inference.hpp"

#include <algorithm>

#include "lockstep/dist/accumulate.hpp"
#include "trainer/report/numbers.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/signals.hpp"

namespace lockstep::trainer {
namespace {

/// Cuts the positions `batch` into micro-batches of whole windows, and one for what is left.
std::vector<MicroBatch> cut_windows(Range batch, const Settings& settings) {
  const std::size_t whole_end = batch.end - batch.size() % settings.context;
  std::vector<MicroBatch> parts;
  detail::for_each_window({batch.begin, whole_end}, settings.micro_batch * settings.context,
                          [&](Range part) {
                            parts.push_back({part.begin, part.end});
                          });
  if (whole_end < batch.end) {
    parts.push_back({whole_end, batch.end});
  }
  return parts;
}

Tensor windows_loss(Replica& replica, const MicroBatch& part) {
  const std::size_t length = std::min(part.size(), replica.job.settings.context);
  const auto windows_from = [&](std::size_t first) {
    Tensor ids = Tensor::empty({part.size() / length, length}, DType::int32);
    replica.job.held_out.copy(first, ids.mutable_values<std::int32_t>());
    return ids;
  };
  return replica.model->loss(windows_from(part.begin), windows_from(part.begin + 1));
}

}  // namespace

// A batch at a time keeps as many ranks busy as a step does, and so needs no more memory.
std::optional<double> held_out_loss(Replica& replica, std::size_t count) {
  const Settings& settings = replica.job.settings;
  Progress progress("held-out token", 1, 0, count);
  double sum = 0;
  for (std::size_t done = 0; done < count;) {
    if (any_rank(replica.ranks, {.stop = stop_requested()}).stop) {
      return std::nullopt;
    }
    const Range batch{done, std::min(count, done + settings.batch * settings.context)};
    const double mean =
        evaluate(*replica.model, cut_windows(batch, settings),
                 [&](const MicroBatch& part) { return windows_loss(replica, part); });
    sum += mean * static_cast<double>(batch.size());
    done = batch.end;
    if (replica.is_first()) {
      progress.show(done, sum / static_cast<double>(done));
    }
  }
  return sum / static_cast<double>(count);
}

std::vector<std::int32_t> continue_prompt(Replica& replica, std::span<const std::int32_t> prompt,
                                          const SamplingOptions& options) {
  std::vector<std::int32_t> tokens;
  evaluate(*replica.model, {{0, 1}}, [&](const MicroBatch&) {  // One micro-batch, for rank 0.
    tokens = generate(*replica.model, prompt, options);
    return Tensor::zeros({});
  });
  return tokens;
}

std::pair<std::string, std::string> closing_sample(Replica& replica) {
  const Job& job = replica.job;
  const Settings& settings = job.settings;
  const Tokens& data = job.held_out.empty() ? job.train : job.held_out;
  const std::size_t given = std::min<std::size_t>(data.size(), 8);
  std::vector<std::int32_t> ids = data.slice({0, given}).to_vector();
  // Each token costs a pass over the weights, so a large model or a short run gets few.
  const std::size_t end =
      given +
      std::clamp<std::size_t>(std::min(500'000'000 / job.parameters, 2 * settings.steps), 16, 600);

  // The model may have more positions than --context has trained, so it is shown no more than that.
  for (std::size_t length = given; length < end;) {
    const std::size_t shown = std::min(length, ceil_div(settings.context, 2));
    const std::size_t count = std::min(end - length, settings.context + 1 - shown);
    const std::vector<std::int32_t> more = continue_prompt(
        replica, std::span(ids).last(std::min(shown, ids.size())),
        {.tokens = count, .temperature = 0.8, .top_k = 40, .seed = settings.seed + length});
    ids.insert(ids.end(), more.begin(), more.end());
    length += count;
  }
  const std::string text = job.model.decode(ids);
  const std::size_t cut = detail::valid_utf8_prefix(job.model.decode(std::span(ids).first(given)));
  return {text.substr(0, cut), text.substr(cut)};
}

}  // namespace lockstep::trainer
