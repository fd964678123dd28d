#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/kernels/cached_attention.hpp"
#include "lockstep/kernels/softmax.hpp"
#include "lockstep/models/config_check.hpp"
#include "lockstep/models/generator.hpp"
#include "lockstep/nn/evaluating.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE Generator::Generator(LanguageModel& model, std::span<const Ids> prompts,
                                     const SamplingOptions& options, const BatchOptions& batching,
                                     std::size_t part, std::size_t parts)
    : model_(model), options_(options), batching_(batching), answers_(prompts.size()) {
  for (std::size_t index = 0; index < prompts.size(); ++index) {
    if (prompts[index].empty()) {
      fail("generate: ", prompts.size() == 1 ? "the prompt" : concat("prompt ", index),
           " needs at least one token");
    }
  }
  ConfigCheck{"generate"}.at_least("temperature", options.temperature, 0);
  ConfigCheck{"generate"}.probability("top_p", options.top_p);
  if (batching.sequences == 0) {
    fail("generate: sequences is 0, but must be at least 1");
  }
  if (options.on_token && prompts.size() > 1) {
    fail("generate: on_token cannot tell ", prompts.size(), " prompts apart. Use is_complete");
  }

  if (batching.log_probs != nullptr) {
    batching.log_probs->assign(prompts.size(), {});
  }

  std::vector<std::size_t> order(options.tokens == 0 ? 0 : prompts.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(), [&](std::size_t left, std::size_t right) {
    return prompts[left] != prompts[right] ? prompts[left] < prompts[right] : left < right;
  });
  for (std::size_t place = ceil_div(order.size() * part, parts);
       place < ceil_div(order.size() * (part + 1), parts); ++place) {
    const Ids& prompt = prompts[order[place]];
    Random chances = Random(options.seed).fork(Purpose::sampling);
    for (const std::int32_t token : prompt) {
      chances = chances.fork(static_cast<std::uint64_t>(token));
    }
    chances = batching.vary ? chances.fork(order[place]) : chances;
    const auto seen = static_cast<std::ptrdiff_t>(std::min(prompt.size(), model.positions()));
    waiting_.push_back({order[place], chances, Ids(prompt.end() - seen, prompt.end())});
  }

  // If a pass fails, the caller's cache is left empty.
  if (options.cache != nullptr) {
    latest_ = std::exchange(*options.cache, {});
  }
  if (cache().batch_.size() != 1 || cache().size() < latest_.ids.size()) {
    latest_ = {};
    cache().batch_.resize(1);
  }
}

LOCKSTEP_INLINE void Generator::step() {
  make_room();
  Ids ids;
  std::vector<CachedRun> runs;
  for (std::size_t index = 0; index < running_.size() || (ids.size() < pass_tokens && start_next());
       ++index) {
    Sequence& sequence = running_[index];
    const std::size_t count =
        std::min(sequence.unread(), pass_tokens - std::min(ids.size(), pass_tokens - 1));
    const auto first = sequence.window.begin() + static_cast<std::ptrdiff_t>(sequence.slots.size());
    runs.push_back({{ids.size(), ids.size() + count}, {}});
    ids.insert(ids.end(), first, first + static_cast<std::ptrdiff_t>(count));
    cache().extend(sequence.slots, count);
    if (sequence.prompt == newest_) {
      remember(sequence);
    }
  }
  for (std::size_t index = 0; index < runs.size(); ++index) {
    runs[index].slots = running_[index].slots;
  }
  const Tensor logits = model_.read_runs(Tensor({1, ids.size()}, ids), runs, cache());
  const Ids tokens = draw(logits);
  const std::vector<double> log_probs = log_probs_of(logits, tokens);
  std::vector<Sequence> going_on;
  for (std::size_t index = 0; index < running_.size(); ++index) {
    Sequence& sequence = running_[index];
    const std::size_t prompt = sequence.prompt;
    if (sequence.unread() > 0 || append(sequence, tokens[index])) {
      going_on.push_back(std::move(sequence));
    } else {
      cache().release(sequence.slots);
    }
    if (!log_probs.empty()) {  // Nothing is added if the answer has not grown.
      (*batching_.log_probs)[prompt].resize(answers_[prompt].size(), log_probs[index]);
    }
  }
  running_ = std::move(going_on);
}

LOCKSTEP_INLINE std::vector<Generator::Ids> Generator::finish() && {
  if (options_.cache != nullptr) {
    *options_.cache = std::move(latest_);
  }
  return std::move(answers_);
}

LOCKSTEP_INLINE void Generator::make_room() {
  std::size_t unread = 0;
  for (const Sequence& sequence : running_) {
    unread += sequence.unread();
  }
  while (running_.size() > 1 && cache().slots_in_use() + unread > batching_.cache_tokens) {
    Sequence& sequence = running_.back();
    unread -= sequence.unread();
    cache().release(sequence.slots);
    waiting_.push_front(std::move(sequence));
    running_.pop_back();
    if (waiting_.front().prompt == newest_) {
      latest_.ids.clear();
      cache().truncate(0);
    }
  }
}

LOCKSTEP_INLINE bool Generator::start_next() {
  if (waiting_.empty() || running_.size() == batching_.sequences) {
    return false;
  }
  Sequence& next = waiting_.front();
  // The last token is always read, since its logits are not kept.
  Ids& known = latest_.ids;
  known.erase(
      std::mismatch(known.begin(), known.end(), next.window.begin(), next.window.end() - 1).first,
      known.end());
  cache().truncate(known.size());
  const std::size_t needed = next.window.size() - known.size() + headroom * (running_.size() + 1);
  if (!running_.empty() && cache().slots_in_use() + needed > batching_.cache_tokens) {
    return false;
  }
  next.slots = cache().share(cache().batch_.front());
  newest_ = next.prompt;
  running_.push_back(std::move(next));
  waiting_.pop_front();
  return true;
}

LOCKSTEP_INLINE void Generator::remember(const Sequence& sequence) {
  cache().truncate(0);
  cache().batch_.front() = cache().share(sequence.slots);
  latest_.ids.assign(sequence.window.begin(),
                     sequence.window.end() - static_cast<std::ptrdiff_t>(sequence.unread()));
}

LOCKSTEP_INLINE Generator::Ids Generator::draw(const Tensor& logits) const {
  Ids tokens(running_.size());
  const std::size_t vocabulary = logits.size(1);
  dispatch(logits.dtype(), [&]<class T>(T) {
    const T* const all = logits.values<T>().data();
    parallel_for({"draw", tokens.size(), 8 * logits.numel()}, [&](PoolTask task) {
      if (const Sequence& sequence = running_[task.index]; sequence.unread() == 0) {
        tokens[task.index] =
            draw_token(std::span(all + task.index * vocabulary, vocabulary), options_,
                       sequence.chances.uniform(answers_[sequence.prompt].size()));
      }
    });
  });
  return tokens;
}

LOCKSTEP_INLINE std::vector<double> Generator::log_probs_of(const Tensor& logits,
                                                            const Ids& tokens) const {
  if (batching_.log_probs == nullptr) {
    return {};
  }
  std::vector<double> each(tokens.size());
  dispatch(logits.dtype(), [&]<class T>(T) {
    cross_entropy_rows<T>(logits.size(1), {read<T>(logits), logits.size(1)}, tokens, ignored_index,
                          {}, each.data());
    for (double& loss : each) {
      loss = static_cast<T>(0 - loss);
    }
  });
  return each;
}

LOCKSTEP_INLINE bool Generator::append(Sequence& sequence, std::int32_t token) {
  if (token == options_.stop_token ||
      std::count(options_.stop_tokens.begin(), options_.stop_tokens.end(), token) > 0) {
    return false;
  }
  Ids& answer = answers_[sequence.prompt];
  answer.push_back(token);
  if (options_.on_token) {
    options_.on_token(token);
  }
  sequence.window.push_back(token);
  if (const std::size_t positions = model_.positions(); sequence.window.size() > positions) {
    const auto kept = static_cast<std::ptrdiff_t>(positions - positions / 4);
    sequence.window.erase(sequence.window.begin(), sequence.window.end() - kept);
    cache().release(sequence.slots);
  }
  const bool complete = batching_.is_complete && batching_.is_complete(sequence.prompt, answer);
  return !complete && answer.size() < options_.tokens;
}

}  // namespace detail

LOCKSTEP_INLINE std::vector<std::int32_t> generate(LanguageModel& model,
                                                   std::span<const std::int32_t> prompt,
                                                   const SamplingOptions& options) {
  const std::vector<std::int32_t> only(prompt.begin(), prompt.end());
  return generate_batch(model, {&only, 1}, options).front();
}

LOCKSTEP_INLINE std::vector<std::vector<std::int32_t>> generate_batch(
    LanguageModel& model, std::span<const std::vector<std::int32_t>> prompts,
    const SamplingOptions& options, const BatchOptions& batching) {
  const detail::Evaluating evaluating(model);
  detail::Generator generator(model, prompts, options, batching);
  while (generator.unanswered() > 0) {
    generator.step();
    if (batching.on_progress) {
      batching.on_progress(prompts.size() - generator.unanswered());
    }
    if (batching.should_stop && batching.should_stop()) {
      return {};
    }
  }
  return std::move(generator).finish();
}

}  // namespace lockstep
