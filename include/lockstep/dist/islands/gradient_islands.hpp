#pragma once

// Islands that share one model, and add up their gradients once a step. An island's message is the
// sum of its micro-batches' gradients, just as the reducer leaves it. The sum over the islands
// takes its place, and the reducer goes on as if its own rounds had made that.

#include <cstddef>
#include <string>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/islands/islands.hpp"

namespace lockstep::detail {

class GradientIslands final : public Islands {
 public:
  using Islands::Islands;

  LOCKSTEP_INLINE void finish_gradients() override;
  LOCKSTEP_INLINE void add_arrays() override;
  LOCKSTEP_INLINE std::string recipe() const override;

 protected:
  LOCKSTEP_INLINE void end_island(std::size_t wave, const Share& share) override;

 private:
  /// The reducer's sums on this rank.
  struct Sums {
    ParameterSpans spans;
    IslandMessage message;
    LightVector<FlatGradients::State*> states;
  };

  Sums sums() const;
  void add_compressed(const Sums& own);

  /// A parameter that any rank used has a gradient in all.
  void share_use(const Sums& all) const;

  LightVector<IslandMessage> waiting_;  // This team's messages, from the wave `waves_sent_` on.
  std::size_t waves_sent_ = 0;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/dist/islands/gradient_islands.ipp"
#endif
