#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "lockstep/core/error.hpp"
#include "lockstep/core/random.hpp"
#include "lockstep/core/range.hpp"
#include "lockstep/data/tokens.hpp"

namespace lockstep {

/// Element `index` of a random order of 0 to `count - 1`, found without storing the order.
///
/// A Feistel network permutes the numbers below a power of four. Applying it again until the result
/// is below `count` (cycle walking) permutes just those, in under four tries on average.
std::size_t shuffled_index(std::size_t index, std::size_t count, Random random);

/// Cuts next-token samples from a stream. It has no state: sample `s` of step `t` depends only on
/// the options, `t` and `s`. So any rank can make any sample, and the step number is all that a
/// checkpoint needs to keep of the data's position.
class BatchSampler {
 public:
  struct Options {
    std::size_t context = 64;  ///< Tokens per sample.
    std::size_t batch = 1;     ///< Samples per step, over all ranks.
    std::uint64_t seed = 0;
    /// Each epoch visits its windows in a new order, and cuts them at a new offset. Otherwise
    /// sample `i` is tokens `i * context` to `(i + 1) * context`, and starts again after the last.
    bool shuffle = true;
  };

  BatchSampler(Tokens tokens, const Options& options);

  /// The samples in one epoch.
  std::size_t windows() const { return windows_; }

  /// The position of a sample's first token. Steps count from 0.
  std::size_t position(std::size_t step, std::size_t sample) const;

  /// Fills `inputs` and `targets`, each [samples, context], with these samples of a step. A target
  /// is the token after its input.
  void fill(std::size_t step, Range samples, std::span<std::int32_t> inputs,
            std::span<std::int32_t> targets) const;

 private:
  Tokens tokens_;
  Options options_;
  std::size_t windows_ = 0;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/batches.ipp"
#endif
