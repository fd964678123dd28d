#pragma once

// Direct preference optimization (Rafailov et al., 2023). An answer's reward is beta times the log
// of how much likelier the model finds it than a reference model does. The loss of a pair is
// -log sigmoid(the chosen answer's reward - the rejected one's).

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/autograd/ops/activations.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/nn/adapters.hpp"
#include "lockstep/train/packed_examples.hpp"

namespace lockstep {

/// The metrics are "chosen_reward" and "rejected_reward"; "accuracy", the share of pairs in which
/// the first is higher; and "chosen_likelier", in which the model finds the chosen answer likelier.
///
/// The reference is the model with its adapters off, or whichever `score_reference` was given.
/// Either scores each pair only once.
class DPO final : public Task {
 public:
  /// The options count pairs. The two examples of a pair share their prompt's tokens.
  DPO(Examples chosen, Examples rejected, const ExampleSampler::Options& options, double beta = 0.1)
      : pairs_(std::move(chosen), options, std::move(rejected)),
        beta_(beta),
        reference_(2 * pairs_.examples().size()) {
    if (pairs_.partners().empty() || !(beta > 0)) {
      throw Error("DPO needs a rejected example for each chosen one, and a beta above 0");
    }
    for (std::atomic<double>& log_prob : reference_) {
      log_prob = unknown;
    }
  }

  /// Keeps `reference`'s log-probabilities for the pairs of `step` that have none yet. An epoch's
  /// steps cover all pairs. Every rank must call it.
  void score_reference(LanguageModel& reference, const Ranks& ranks, std::size_t step) const {
    has_reference_ = true;
    score(reference, ranks, step);
  }

  TaskStep prepare(Module& module, const Ranks& ranks, std::size_t step) const override {
    auto& model = as_language_model(module, "DPO");
    const std::vector<std::size_t> indices = pairs_.indices(step);
    if (!is_scored(indices)) {
      const AdaptersOff off(model);
      if (!off.base_is_fixed() || has_reference_) {
        throw Error(
            "DPO needs a reference: train only adapters, or call score_reference for "
            "each step of an epoch before training");
      }
      score(model, ranks, step);
    }
    const auto loss = [this, &model, step, indices](const MicroBatch& part, Metrics& metrics) {
      std::vector<double> before;
      for (const std::size_t pair : std::span(indices).subspan(part.begin, part.size())) {
        before.insert(before.end(), {reference_[2 * pair], reference_[2 * pair + 1]});
      }
      const Tensor log_probs = log_probs_of(model, step, part);
      const Tensor rewards = (log_probs - Tensor(log_probs.shape(), before)) * beta_;
      metrics = measure(log_probs.values<double>(), rewards.values<double>());
      return mean(softplus(slice(rewards, 1, 1, 2) - slice(rewards, 1, 0, 1)));
    };
    return {.micro_batches = micro_batches(step),
            .loss = loss,
            .tokens = PackedExamples(pairs_).tokens(step)};
  }

  double steps_per_epoch() const override { return static_cast<double>(pairs_.steps_per_epoch()); }
  std::string fingerprint() const override {
    return pairs_.fingerprint() + ", at beta " + std::to_string(beta_);
  }

 private:
  static constexpr double unknown = 1;  // Above any log-probability.

  bool is_scored(const std::vector<std::size_t>& indices) const {
    return std::ranges::none_of(indices,
                                [&](std::size_t pair) { return reference_[2 * pair] == unknown; });
  }

  void score(LanguageModel& reference, const Ranks& ranks, std::size_t step) const {
    const std::vector<std::size_t> indices = pairs_.indices(step);
    if (is_scored(indices)) {
      return;
    }
    std::vector<double> found(2 * indices.size(), unknown);
    evaluate(reference, micro_batches(step), [&](const MicroBatch& part) {
      const Tensor log_probs = log_probs_of(reference, step, part);
      std::ranges::copy(log_probs.values<double>(), &found[2 * part.begin]);
      return Tensor::zeros({});
    });
    Ranks(ranks).all_reduce(std::span(found), Op::min);
    for (std::size_t answer = 0; answer < found.size(); ++answer) {
      reference_[2 * indices[answer / 2] + answer % 2] = found[answer];
    }
  }

  /// Each weighs as many pairs as it has.
  std::vector<MicroBatch> micro_batches(std::size_t step) const {
    std::vector<MicroBatch> parts;
    for (const ExampleSampler::Row& row : pairs_.rows(step)) {
      parts.push_back({row.samples.begin, row.samples.end});
    }
    return parts;
  }

  /// [pairs, 2]: of the chosen answer, and of the rejected one.
  Tensor log_probs_of(LanguageModel& model, std::size_t step, const MicroBatch& part) const {
    const PackedRow row = pairs_.pack(step, {part.begin, part.end});
    return reshape(example_log_probs(model, row, 2 * part.size()), {part.size(), 2});
  }

  static Metrics measure(std::span<const double> log_probs, std::span<const double> rewards) {
    Metrics sums;
    for (std::size_t chosen = 0; chosen < rewards.size(); chosen += 2) {
      sums["chosen_reward"] += rewards[chosen];
      sums["rejected_reward"] += rewards[chosen + 1];
      sums["accuracy"] += rewards[chosen] > rewards[chosen + 1] ? 1 : 0;
      sums["chosen_likelier"] += log_probs[chosen] > log_probs[chosen + 1] ? 1 : 0;
    }
    for (auto& [name, sum] : sums) {
      sum /= static_cast<double>(rewards.size()) / 2;
    }
    return sums;
  }

  ExampleSampler pairs_;
  double beta_;
  // Two for each pair. Thread ranks that share this task all store the same values.
  mutable std::vector<std::atomic<double>> reference_;
  mutable std::atomic<bool> has_reference_ = false;
};

}  // namespace lockstep
