#pragma once

// Group relative policy optimization (Shao et al., 2024), with no KL term. The model gives a group
// of answers to each prompt, and learns those that are rewarded above their group's mean.
//
// The weights and kernels that sample an answer also train on it, so the two passes agree on every
// probability to the last bit. The importance ratio is exactly 1, and there is nothing to clip or
// to correct.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <numeric>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/train/inference.hpp"
#include "lockstep/train/packed_examples.hpp"

namespace lockstep {

/// The metrics are the means "reward" and "answer_tokens"; "tied_groups", the share that teach
/// nothing; and "log_prob_gap", how far an answer's log-probability in training is from that in
/// sampling, per token. That is 0 without dropout.
///
/// Validation takes one greedy answer to each prompt, and its loss is minus the mean reward.
class GRPO final : public Task {
 public:
  using Ids = std::vector<std::int32_t>;

  struct Answer {
    std::size_t prompt = 0;  ///< Its index.
    Ids ids{};               ///< Without a stop token.
  };

  /// Scores all of a step's answers, on rank 0. If it throws, the `Trainer` saves and throws too.
  using Reward = std::function<std::vector<double>(const std::vector<Answer>&)>;

  struct Options {
    /// Their order, and how many a step and a micro-batch take.
    ExampleSampler::Options prompts{};
    std::size_t generations = 8;  ///< The answers to each prompt.
    std::size_t tokens = 256;     ///< The most in an answer, if the model has the positions.
    Ids stop_tokens{};
    std::size_t cache_tokens = BatchOptions{}.cache_tokens;
    std::string reward_name{};  ///< Validations under two names are never compared.
  };

  /// Examples in which no token counts.
  static Examples prompts(const std::vector<Ids>& lists, const std::string& name = "the prompts") {
    Examples::Builder all(name);
    for (const Ids& ids : lists) {
      all.add({ids, std::vector<std::uint8_t>(ids.size())});
    }
    return std::move(all).finish();
  }

  /// The model continues all the ids of each example.
  GRPO(Examples prompts, Reward reward, Options options)
      : prompts_(std::move(prompts), options.prompts),
        reward_(std::move(reward)),
        options_(std::move(options)) {
    if (options_.generations < 2 || options_.tokens == 0) {
      throw Error("GRPO compares answers, so generations must be at least 2, and tokens 1");
    }
  }

  TaskStep prepare(Module& module, const Ranks& ranks, std::size_t step) const override {
    auto& model = as_language_model(module, "GRPO");
    std::vector<Sample> samples = sample(model, ranks, step);
    std::vector<double> rewards(samples.size());
    const std::string fault = ranks.rank() == 0 ? score(samples, rewards) : "";
    if (any_rank(ranks, !fault.empty())) {
      return {.check = [fault] {
        if (!fault.empty()) {
          throw Error(fault);
        }
      }};
    }
    Ranks(ranks).broadcast(std::span(rewards), 0);
    const double tokens = tokens_in(samples);
    Metrics metrics{{"reward", mean_of(rewards)},
                    {"answer_tokens", tokens / static_cast<double>(samples.size())}};
    if (!model.training()) {
      const auto loss = [reward = mean_of(rewards)](const MicroBatch&, Metrics&) {
        return Tensor::full({}, 0 - reward, DType::float64);
      };
      return {.micro_batches = {{0, samples.size()}}, .loss = loss, .metrics = metrics};
    }
    metrics["tied_groups"] = set_advantages(samples, rewards);
    std::erase_if(samples, [](const Sample& each) { return each.advantage == 0; });
    TaskStep prepared = samples.empty() ? TaskStep{} : learn(model, samples, tokens);
    prepared.tokens += static_cast<std::size_t>(tokens);
    prepared.metrics = metrics;
    return prepared;
  }

  double steps_per_epoch() const override {
    return static_cast<double>(prompts_.steps_per_epoch());
  }
  std::string fingerprint() const override {
    return prompts_.fingerprint() + ", for " + std::to_string(options_.tokens) +
           " tokens and the reward " + options_.reward_name;
  }

  /// A row may be twice its longest example, so that a long prompt is shared too.
  static std::size_t row_tokens(const Options& options, std::size_t longest) {
    return std::max(options.prompts.row_tokens, 2 * longest);
  }

 private:
  struct Sample {
    Answer answer;
    Example example;  ///< The prompt, and the answer with its stop token.
    double tokens = 0;
    double log_prob = 0;
    double advantage = 0;
  };

  static double tokens_in(const std::vector<Sample>& samples) {
    return std::accumulate(samples.begin(), samples.end(), 0.0,
                           [](double sum, const Sample& each) { return sum + each.tokens; });
  }

  static double mean_of(std::span<const double> values) {
    return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
  }

  std::vector<Sample> sample(LanguageModel& model, const Ranks& ranks, std::size_t step) const {
    const std::vector<std::size_t> indices = prompts_.indices(step);
    const std::size_t group = model.training() ? options_.generations : 1;
    std::vector<Ids> prompts;
    for (const std::size_t index : indices) {
      prompts.insert(prompts.end(), group, prompts_.examples()[index].ids);
      if (prompts.back().size() > model.positions()) {
        throw Error("GRPO: prompt " + std::to_string(index) +
                    " is longer than the model's positions");
      }
    }
    const auto stops = [&](std::int32_t id) {
      return std::ranges::count(options_.stop_tokens, id) > 0;
    };
    const auto is_complete = [&](std::size_t index, std::span<const std::int32_t> ids) {
      return stops(ids.back()) || prompts[index].size() + ids.size() > model.positions();
    };
    std::vector<std::vector<double>> log_probs;
    const std::vector<Ids> drawn =
        generate_batch(model, ranks, prompts,
                       {.tokens = options_.tokens,
                        .temperature = model.training() ? 1.0 : 0.0,
                        .seed = Random(options_.prompts.seed).bits(step)},
                       {.cache_tokens = options_.cache_tokens,
                        .is_complete = is_complete,
                        .vary = true,
                        .log_probs = &log_probs});
    std::vector<Sample> samples(drawn.size());
    for (std::size_t index = 0; index < drawn.size(); ++index) {
      const Ids& ids = drawn[index];
      Sample& each = samples[index];
      each.answer = {indices[index / group],
                     {ids.begin(), ids.end() - (stops(ids.back()) ? 1 : 0)}};
      each.example = {prompts[index], std::vector<std::uint8_t>(prompts[index].size())};
      each.example.ids.insert(each.example.ids.end(), ids.begin(), ids.end());
      each.example.trained.resize(each.example.ids.size(), 1);
      each.tokens = static_cast<double>(ids.size());
      each.log_prob = std::accumulate(log_probs[index].begin(), log_probs[index].end(), 0.0);
    }
    return samples;
  }

  /// Returns why it failed, or nothing.
  std::string score(const std::vector<Sample>& samples, std::vector<double>& rewards) const {
    std::vector<Answer> answers(samples.size());
    std::ranges::transform(samples, answers.begin(), &Sample::answer);
    try {
      rewards = reward_(answers);
    } catch (const std::exception& error) {
      return std::string("the reward failed: ") + error.what();
    }
    const bool sound =
        rewards.size() == answers.size() &&
        std::ranges::all_of(rewards, [](double value) { return std::abs(value) <= 1e30; });
    return sound ? "" : "the reward must be a number within 1e30 for each answer";
  }

  /// Each reward less its group's mean, over the group's standard deviation. Returns the share of
  /// the groups whose rewards are all equal.
  double set_advantages(std::vector<Sample>& samples, std::span<const double> rewards) const {
    const std::size_t size = options_.generations;
    std::size_t tied = 0;
    for (std::size_t first = 0; first < samples.size(); first += size) {
      const std::span<const double> group = rewards.subspan(first, size);
      const auto [least, most] = std::ranges::minmax(group);
      const double mean = least == most ? least : mean_of(group);  // A sum may round.
      tied += least == most ? size : 0;
      double squares = 0;
      for (const double reward : group) {
        squares = std::fma(reward - mean, reward - mean, squares);
      }
      const double deviation = std::sqrt(squares / static_cast<double>(size - 1));
      for (std::size_t index = first; index < first + size; ++index) {
        samples[index].advantage = (rewards[index] - mean) / (deviation + 1e-4);
      }
    }
    return static_cast<double>(tied) / static_cast<double>(samples.size());
  }

  /// The loss is the mean of -advantage * ratio over `all_tokens`. Those include the tokens of
  /// answers with no advantage, which add nothing, and so are not among the `samples`.
  TaskStep learn(LanguageModel& model, const std::vector<Sample>& samples,
                 double all_tokens) const {
    Examples::Builder examples;
    std::size_t longest = 0;
    for (const Sample& each : samples) {
      examples.add(each.example);
      longest = std::max(longest, each.example.ids.size());
    }
    const ExampleSampler rows(std::move(examples).finish(),
                              {.batch = samples.size(),
                               .micro_batch = options_.prompts.micro_batch * options_.generations,
                               .row_tokens = row_tokens(options_, longest),
                               .shuffle = false,
                               .share_prefixes = options_.prompts.share_prefixes});
    const double share = tokens_in(samples) / all_tokens;
    const auto loss = [&model, samples, rows, share](const MicroBatch& part, Metrics& metrics) {
      const auto column = [&](double Sample::*member) {
        std::vector<double> values(part.size());
        std::ranges::transform(std::span(samples).subspan(part.begin, part.size()), values.begin(),
                               member);
        return Tensor({values.size()}, values);
      };
      const Tensor log_probs =
          example_log_probs(model, rows.pack(0, {part.begin, part.end}), part.size());
      const Tensor gaps = abs(log_probs.detach() - column(&Sample::log_prob));
      metrics["log_prob_gap"] = sum(gaps).item() / part.weight;
      // A token's ratio is 1, and has the gradient of its log-probability.
      const Tensor summed_ratios = column(&Sample::tokens) + (log_probs - log_probs.detach());
      return sum(column(&Sample::advantage) * summed_ratios) * (-share / part.weight);
    };
    const PackedExamples packed(rows);
    return {.micro_batches = packed.micro_batches(0), .loss = loss, .tokens = packed.tokens(0)};
  }

  ExampleSampler prompts_;
  Reward reward_;
  Options options_;
};

}  // namespace lockstep
