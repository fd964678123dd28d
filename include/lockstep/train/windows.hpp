#pragma once

// A stream of tokens as `Batches`: windows of it, in which each target is the token after its
// input.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/data/batches.hpp"
#include "lockstep/train/batches.hpp"

namespace lockstep {

struct WindowOptions {
  std::size_t context = 64;     ///< Tokens a window.
  std::size_t batch = 1;        ///< Windows a step, over all ranks.
  std::size_t micro_batch = 1;  ///< Windows a forward pass.
  std::uint64_t seed = 0;       ///< For training.
  bool shuffle = true;          ///< For training.
};

namespace detail {

inline std::string describe_tokens(const Tokens& tokens) {
  return concat(tokens.size(), " tokens with the hash ", tokens.fingerprint());
}

}  // namespace detail

/// The windows that `BatchSampler` draws, epoch after epoch.
class TrainingWindows : public Batches {
 public:
  TrainingWindows(const Tokens& tokens, const WindowOptions& options)
      : options_(options),
        sampler_(tokens, {.context = options.context,
                          .batch = options.batch,
                          .seed = options.seed,
                          .shuffle = options.shuffle}),
        parts_(split_batch(options.batch, options.micro_batch)),
        fingerprint_(detail::describe_tokens(tokens)) {}

  double steps_per_epoch() const override {
    return static_cast<double>(sampler_.windows()) / static_cast<double>(options_.batch);
  }

  std::vector<MicroBatch> micro_batches(std::size_t /*step*/) const override { return parts_; }

  TokenBatch load(std::size_t step, const MicroBatch& part) const override {
    const Shape shape{part.size(), options_.context};
    TokenBatch batch{Tensor::empty(shape, DType::int32), Tensor::empty(shape, DType::int32)};
    sampler_.fill(step, {part.begin, part.end}, batch.inputs.mutable_values<std::int32_t>(),
                  batch.targets.mutable_values<std::int32_t>());
    return batch;
  }

  std::size_t tokens(std::size_t /*step*/) const override {
    return options_.batch * options_.context;
  }
  std::string fingerprint() const override { return fingerprint_; }

 private:
  WindowOptions options_;
  BatchSampler sampler_;
  std::vector<MicroBatch> parts_;
  std::string fingerprint_;
};

/// Every token but the first as a target, once, in consecutive windows. The last may be shorter.
class HeldOutWindows : public Batches {
 public:
  HeldOutWindows(Tokens tokens, const WindowOptions& options)
      : tokens_(std::move(tokens)), options_(options) {
    if (options.context == 0 || options.batch == 0 || options.micro_batch == 0) {
      detail::fail("context, batch and micro_batch must be at least 1, but are ", options.context,
                   ", ", options.batch, " and ", options.micro_batch);
    }
    if (tokens_.size() < 2) {
      detail::fail(tokens_.name(), " is too short: a loss needs 2 tokens, and it has ",
                   tokens_.size());
    }
    fingerprint_ =
        detail::concat(detail::describe_tokens(tokens_), ", in windows of ", options.context);
  }

  double steps_per_epoch() const override {
    return static_cast<double>(tokens_.size() - 1) /
           static_cast<double>(options_.batch * options_.context);
  }

  /// Each is a range of positions in the stream: whole windows, or else what is left at the end.
  std::vector<MicroBatch> micro_batches(std::size_t step) const override {
    const Range batch = positions(step);
    const std::size_t whole_end = batch.end - batch.size() % options_.context;
    std::vector<MicroBatch> parts;
    detail::for_each_window({batch.begin, whole_end}, options_.micro_batch * options_.context,
                            [&](Range part) {
                              parts.push_back({part.begin, part.end});
                            });
    if (whole_end < batch.end) {
      parts.push_back({whole_end, batch.end});
    }
    return parts;
  }

  TokenBatch load(std::size_t /*step*/, const MicroBatch& part) const override {
    const std::size_t length = std::min(part.size(), options_.context);
    const auto windows_from = [&](std::size_t first) {
      Tensor ids = Tensor::empty({part.size() / length, length}, DType::int32);
      tokens_.copy(first, ids.mutable_values<std::int32_t>());
      return ids;
    };
    return {windows_from(part.begin), windows_from(part.begin + 1)};
  }

  std::size_t tokens(std::size_t step) const override { return positions(step).size(); }
  std::string fingerprint() const override { return fingerprint_; }

 private:
  Range positions(std::size_t step) const {
    const std::size_t each = options_.batch * options_.context;
    const std::size_t end = tokens_.size() - 1;
    return {std::min(step * each, end), std::min((step + 1) * each, end)};
  }

  Tokens tokens_;
  WindowOptions options_;
  std::string fingerprint_;
};

}  // namespace lockstep
