#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <utility>

#include "lockstep/train/inference.hpp"
#include "trainer/system/console.hpp"
#include "trainer/system/signals.hpp"

namespace lockstep::trainer {

/// For one `held_out_loss` that a signal stops, and whose progress the first rank draws. If the
/// options are used again, they draw nothing.
inline HeldOutOptions watched(const Batches& data, const Ranks& ranks,
                              std::size_t most_batches = 0) {
  HeldOutOptions options{.most_batches = most_batches, .should_stop = stop_requested};
  if (ranks.rank() == 0) {
    auto progress = std::make_shared<std::optional<Progress>>(std::in_place, "held-out batch", 0,
                                                              held_out_batches(data, most_batches));
    options.on_batch = [progress](std::size_t done, std::size_t total, const HeldOutLoss& so_far) {
      if (std::optional<Progress>& shown = *progress) {
        shown->show(done, so_far.tokens, so_far.loss);
      }
      if (done == total) {
        progress->reset();
      }
    };
  }
  return options;
}

}  // namespace lockstep::trainer
