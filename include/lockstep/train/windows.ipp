#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/train/windows.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE std::string describe_tokens(const Tokens& tokens) {
  return concat(tokens.size(), " tokens with the hash ", tokens.fingerprint());
}

}  // namespace detail

LOCKSTEP_INLINE double TrainingWindows::steps_per_epoch() const {
  return static_cast<double>(sampler_.windows()) / static_cast<double>(options_.batch);
}

LOCKSTEP_INLINE TokenBatch TrainingWindows::load(std::size_t step, const MicroBatch& part) const {
  const Shape shape{part.size(), options_.context};
  TokenBatch batch{Tensor::empty(shape, DType::int32), Tensor::empty(shape, DType::int32)};
  sampler_.fill(step, {part.begin, part.end}, batch.inputs.mutable_values<std::int32_t>(),
                batch.targets.mutable_values<std::int32_t>());
  return batch;
}

LOCKSTEP_INLINE std::size_t TrainingWindows::tokens(std::size_t /*step*/) const {
  return options_.batch * options_.context;
}

LOCKSTEP_INLINE HeldOutWindows::HeldOutWindows(Tokens tokens, const WindowOptions& options)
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

LOCKSTEP_INLINE double HeldOutWindows::steps_per_epoch() const {
  return static_cast<double>(tokens_.size() - 1) /
         static_cast<double>(options_.batch * options_.context);
}

LOCKSTEP_INLINE std::vector<MicroBatch> HeldOutWindows::micro_batches(std::size_t step) const {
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

LOCKSTEP_INLINE TokenBatch HeldOutWindows::load(std::size_t /*step*/,
                                                const MicroBatch& part) const {
  const std::size_t length = std::min(part.size(), options_.context);
  const auto windows_from = [&](std::size_t first) {
    Tensor ids = Tensor::empty({part.size() / length, length}, DType::int32);
    tokens_.copy(first, ids.mutable_values<std::int32_t>());
    return ids;
  };
  return {windows_from(part.begin), windows_from(part.begin + 1)};
}

LOCKSTEP_INLINE Range HeldOutWindows::positions(std::size_t step) const {
  const std::size_t each = options_.batch * options_.context;
  const std::size_t end = tokens_.size() - 1;
  return {std::min(step * each, end), std::min((step + 1) * each, end)};
}

}  // namespace lockstep
