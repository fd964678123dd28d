#pragma once

// Using a model, sharded or not, without training it. Every rank must make the same calls.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "lockstep/core/unfused.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/models/sampling.hpp"
#include "lockstep/train/batch_loader.hpp"
#include "lockstep/train/ranks.hpp"

namespace lockstep {

struct HeldOutLoss {
  double loss = 0;         ///< The mean over the tokens that count.
  std::size_t tokens = 0;  ///< How many count.
};

struct HeldOutOptions {
  /// Of data with more batches than this, it reads this many, evenly spaced. 0 is all.
  std::size_t most_batches = 0;
  /// Asked after each batch. If it is true on any rank, all give up.
  std::function<bool()> should_stop{};
  /// Told after each batch how many are done, of how many, and the loss so far.
  std::function<void(std::size_t, std::size_t, const HeldOutLoss&)> on_batch{};
};

/// How many batches `held_out_loss` reads.
inline std::size_t held_out_batches(const Batches& data, std::size_t most_batches = 0) {
  const auto all = static_cast<std::size_t>(std::ceil(data.steps_per_epoch()));
  return most_batches == 0 ? all : std::min(all, most_batches);
}

/// The loss over one epoch of `data`, with the same bits on every rank and at any world size.
/// Returns nothing if it was stopped. A batch at a time keeps as many ranks busy as a step of
/// training does, and so needs no more memory.
inline std::optional<HeldOutLoss> held_out_loss(LanguageModel& model, const Ranks& ranks,
                                                const Batches& data,
                                                const HeldOutOptions& options = {},
                                                detail::Where where = {}) {
  const std::size_t all = held_out_batches(data);
  const std::size_t count = held_out_batches(data, options.most_batches);
  HeldOutLoss result;
  double sum = 0;
  double total = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const std::size_t step = detail::chunk_at(all, count, index).begin;
    const std::vector<MicroBatch> parts = data.micro_batches(step);
    detail::BatchLoader loader(model, data, step);
    const double mean = evaluate(
        model, parts, [&](const MicroBatch& part) { return loader.loss(part); }, where);
    const auto [stop, failed] = any_rank(
        ranks, std::array{options.should_stop && options.should_stop(), loader.failed()}, where);
    if (failed) {
      loader.throw_on_all();
    }
    if (stop && index + 1 < count) {
      return std::nullopt;
    }
    double weight = 0;
    for (const MicroBatch& part : parts) {
      weight += part.weight;
    }
    sum += detail::unfused(mean * weight);
    total += weight;
    result = {.loss = total > 0 ? sum / total : 0, .tokens = static_cast<std::size_t>(total)};
    if (options.on_batch) {
      options.on_batch(index + 1, count, result);
    }
  }
  if (result.tokens == 0) {
    detail::fail("held_out_loss: the data has no token that counts");
  }
  return result;
}

/// `generate` for a model that may be sharded. Rank 0 computes, and calls `options.on_token`; the
/// others lend it their shards, or run their part of the model. Every rank gets the new tokens.
inline std::vector<std::int32_t> generate_sharded(LanguageModel& model, Ranks ranks,
                                                  std::span<const std::int32_t> prompt,
                                                  const SamplingOptions& options = {},
                                                  detail::Where where = {}) {
  std::vector<std::int32_t> tokens;
  const auto only_micro_batch = [&](const MicroBatch&) {
    SamplingOptions own = options;
    own.on_token = ranks.rank() == 0 ? options.on_token : nullptr;
    tokens = generate(model, prompt, own);
    return Tensor::zeros({});
  };
  evaluate(model, {{0, 1}}, only_micro_batch, where);
  auto count = static_cast<std::int64_t>(tokens.size());
  ranks.broadcast(std::span(&count, 1), 0, where);
  tokens.resize(static_cast<std::size_t>(count));
  ranks.broadcast(std::span(tokens), 0, where);
  return tokens;
}

}  // namespace lockstep
