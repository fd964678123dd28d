#pragma once

#include <algorithm>
#include <bit>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/batches.hpp"

namespace lockstep {

LOCKSTEP_INLINE std::size_t shuffled_index(std::size_t index, std::size_t count, Random random) {
  if (index >= count) {
    detail::fail("shuffled_index: index ", index, " is not below the count of ", count);
  }
  constexpr std::uint64_t rounds = 8;
  const auto half_bits = static_cast<unsigned>(std::bit_width(count - 1) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  do {
    std::uint64_t high = index >> half_bits;
    std::uint64_t low = index & mask;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      high = std::exchange(low, (high + random.bits(low * rounds + round)) & mask);
    }
    index = (high << half_bits) | low;
  } while (index >= count);
  return index;
}

LOCKSTEP_INLINE BatchSampler::BatchSampler(Tokens tokens, const Options& options)
    : tokens_(std::move(tokens)), options_(options) {
  const std::size_t context = options.context;
  if (context == 0 || options.batch == 0) {
    detail::fail("context and batch must be at least 1, but are ", context, " and ", options.batch);
  }
  if (tokens_.size() <= context) {
    detail::fail(tokens_.name(), " is too short: it has ", tokens_.size(),
                 " tokens, but a context of ", context, " needs at least ", context + 1,
                 ". Give more data or a shorter context.");
  }
  // Shuffling drops one window, so that every offset gives an epoch of the same length.
  windows_ = options.shuffle ? std::max<std::size_t>(tokens_.size() / context - 1, 1)
                             : (tokens_.size() - 1) / context;
}

LOCKSTEP_INLINE std::size_t BatchSampler::position(std::size_t step, std::size_t sample) const {
  const std::size_t drawn = step * options_.batch + sample;
  if (!options_.shuffle) {
    return drawn % windows_ * options_.context;
  }
  const Random epoch = Random(options_.seed).fork(detail::Purpose::shuffle).fork(drawn / windows_);
  const std::size_t offset = epoch.below(tokens_.size() - windows_ * options_.context, 0);
  return offset + shuffled_index(drawn % windows_, windows_, epoch.fork(1)) * options_.context;
}

LOCKSTEP_INLINE void BatchSampler::fill(std::size_t step, Range samples,
                                        std::span<std::int32_t> inputs,
                                        std::span<std::int32_t> targets) const {
  const std::size_t context = options_.context;
  if (samples.begin > samples.end || samples.end > options_.batch) {
    detail::fail("cannot take samples ", samples.begin, " to ", samples.end, " of a batch of ",
                 options_.batch);
  }
  if (inputs.size() != samples.size() * context || targets.size() != inputs.size()) {
    detail::fail(samples.size(), " samples of ", context, " tokens do not fit ", inputs.size(),
                 " inputs and ", targets.size(), " targets");
  }
  std::vector<std::int32_t> window(context + 1);
  for (std::size_t row = 0; row < samples.size(); ++row) {
    tokens_.copy(position(step, samples.begin + row), window);
    std::copy_n(window.data(), context, inputs.data() + row * context);
    std::copy_n(window.data() + 1, context, targets.data() + row * context);
  }
}

}  // namespace lockstep
