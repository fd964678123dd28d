#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <limits>
#include <numeric>
#include <type_traits>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/step_models.hpp"
#include "lockstep/models/generator.hpp"
#include "lockstep/train/inference.hpp"

namespace lockstep {

namespace detail {

/// Gives every rank all the `lists`, of which it has some. The others are empty.
template <class T>
void share_lists(std::vector<std::vector<T>>& lists, const Ranks& ranks, Where where) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::int64_t, std::int32_t>;
  std::vector<std::int64_t> lengths;
  lengths.reserve(lists.size());
  for (const std::vector<T>& list : lists) {
    lengths.push_back(static_cast<std::int64_t>(list.size()));
  }
  ranks.group().all_reduce_control(lengths, Op::max, "the answers' lengths", where);
  std::vector<std::int64_t> words;
  for (std::size_t index = 0; index < lists.size(); ++index) {
    const std::size_t end = words.size() + static_cast<std::size_t>(lengths[index]);
    for (const T value : lists[index]) {
      words.push_back(std::bit_cast<Bits>(value));
    }
    words.resize(end, std::numeric_limits<std::int64_t>::min());
  }
  ranks.group().all_reduce_control(words, Op::max, "the answers", where);
  std::size_t next = 0;
  for (std::size_t index = 0; index < lists.size(); ++index) {
    lists[index].resize(static_cast<std::size_t>(lengths[index]));
    for (T& value : lists[index]) {
      value = std::bit_cast<T>(static_cast<Bits>(words[next++]));
    }
  }
}

}  // namespace detail

LOCKSTEP_INLINE std::vector<std::int32_t> generate_sharded(LanguageModel& model, const Ranks& ranks,
                                                           std::span<const std::int32_t> prompt,
                                                           const SamplingOptions& options,
                                                           detail::Where where) {
  const std::vector<std::int32_t> only(prompt.begin(), prompt.end());
  return generate_batch(model, ranks, {&only, 1}, options, {}, where).front();
}

LOCKSTEP_INLINE std::vector<std::vector<std::int32_t>> generate_batch(
    LanguageModel& model, const Ranks& ranks, std::span<const std::vector<std::int32_t>> prompts,
    const SamplingOptions& options, const BatchOptions& batching, detail::Where where) {
  const detail::StepModels models(model.parameters());
  SamplingOptions own = options;
  if (ranks.rank() != 0 && prompts.size() == 1) {
    own.on_token = nullptr;
  }
  detail::Generator generator(model, prompts, own, batching, models.data_rank(),
                              models.data_ranks());
  // At stage 3 every pass all-gathers the weights, so the busy ranks must make as many as each
  // other. They meet after each one, unless there is only one prompt and nobody is watching.
  const bool in_one_go = prompts.size() == 1 && !batching.should_stop;
  const auto pass = [&](const MicroBatch&) {
    for (bool more = true; more && generator.unanswered() > 0; more = in_one_go) {
      generator.step();
    }
    return Tensor::zeros({});
  };
  for (bool started = false;; started = true) {
    // Each data-parallel rank's unanswered prompts, and then a vote to stop.
    std::vector<std::int64_t> state(models.data_ranks() + 1);
    state[models.data_rank()] = static_cast<std::int64_t>(generator.unanswered());
    state.back() = started && batching.should_stop && batching.should_stop() ? 1 : 0;
    ranks.group().all_reduce_control(state, Op::max, "the unanswered prompts", where);
    const auto left =
        static_cast<std::size_t>(std::accumulate(state.begin(), state.end() - 1, std::int64_t{0}));
    if (started && batching.on_progress) {
      batching.on_progress(prompts.size() - left);
    }
    if (state.back() != 0) {
      return {};
    }
    if (left == 0) {
      break;
    }
    std::vector<MicroBatch> parts;
    parts.reserve(models.data_ranks());
    for (std::size_t rank = 0; rank < models.data_ranks(); ++rank) {
      parts.push_back({rank, rank + 1, state[rank] > 0 ? 1.0 : 0.0});
    }
    evaluate(model, parts, pass, where);
  }
  std::vector<std::vector<std::int32_t>> answers = std::move(generator).finish();
  detail::share_lists(answers, ranks, where);
  if (batching.log_probs != nullptr) {
    detail::share_lists(*batching.log_probs, ranks, where);
  }
  return answers;
}

}  // namespace lockstep
