#pragma once

// A stream of tokens as `Batches`: windows of it, in which each target is the token after its
// input.

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lockstep/core/inline.hpp"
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

std::string describe_tokens(const Tokens& tokens);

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

  LOCKSTEP_INLINE double steps_per_epoch() const override;

  std::vector<MicroBatch> micro_batches(std::size_t /*step*/) const override { return parts_; }

  LOCKSTEP_INLINE TokenBatch load(std::size_t step, const MicroBatch& part) const override;

  LOCKSTEP_INLINE std::size_t tokens(std::size_t step) const override;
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
  HeldOutWindows(Tokens tokens, const WindowOptions& options);
  LOCKSTEP_INLINE double steps_per_epoch() const override;

  /// Each is a range of positions in the stream: whole windows, or else what is left at the end.
  LOCKSTEP_INLINE std::vector<MicroBatch> micro_batches(std::size_t step) const override;

  LOCKSTEP_INLINE TokenBatch load(std::size_t step, const MicroBatch& part) const override;

  std::size_t tokens(std::size_t step) const override { return positions(step).size(); }
  std::string fingerprint() const override { return fingerprint_; }

 private:
  Range positions(std::size_t step) const;

  Tokens tokens_;
  WindowOptions options_;
  std::string fingerprint_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/train/windows.ipp"
#endif
