#pragma once

// DiLoCo (Douillard et al., 2023). Each island trains its own copy of the weights with its own
// optimizer state. Every H steps the mean of their changes is the gradient of an outer step, which
// is SGD with Nesterov momentum on the shared weights, and the islands start again from those.
//
// The model has the shared weights, except while an island's rounds run. So what a user evaluates
// or saves does not depend on which islands a rank has.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/islands/islands.hpp"
#include "lockstep/optim/sgd.hpp"

namespace lockstep {

struct DiLoCoOptions {
  std::size_t sync_every = 25;  ///< The steps that islands take between outer steps.
  double lr = 0.7;              ///< Of the outer step.
  double momentum = 0.9;        ///< Likewise.
};

namespace detail {

class OuterLoop final : public Islands, public LocalSteps {
 public:
  /// Takes over the islands of the model that `inner` has sharded.
  static void install(Optimizer& inner, const DiLoCoOptions& options);

  OuterLoop(ShardState& model, Optimizer& inner, const DiLoCoOptions& options);

  LOCKSTEP_INLINE void finish_gradients() override;
  LOCKSTEP_INLINE void add_arrays() override;
  LOCKSTEP_INLINE std::string recipe() const override;
  std::size_t period() const override { return sync_every_; }
  LocalSteps* local_steps() override { return this; }

  const Optimizer& owner() const override { return inner_; }
  bool between_outer_steps() override { return inner_steps() != 0; }
  void zero_grad() override { gradients_.clear(); }
  /// Clips each island by its own norm, and returns the root mean square of the norms.
  LOCKSTEP_INLINE double clip(double limit) override;
  LOCKSTEP_INLINE void step() override;
  LOCKSTEP_INLINE void finish() override;

 protected:
  LOCKSTEP_INLINE void begin_island(std::size_t wave) override;
  LOCKSTEP_INLINE void end_island(std::size_t wave, const Share& share) override;
  LOCKSTEP_INLINE void abandon_island() override;

 private:
  /// An island's gradient, from its rounds until its step.
  struct Gradient {
    LightVector<Piece> pieces;  // By member, with the island's weights.
    double norm = 0;
    double clip_factor = 1;
  };

  /// The entries of `slot` that go with this rank's `piece`.
  IslandArray array_for(const Parameter& parameter, const Piece& piece, const Slot& slot) const;

  Buffer weights_of(std::size_t island, const Parameter& parameter);

  /// The inner optimizer's state in one island. Its last slot is the count of steps.
  Trained inner_state(std::size_t island, const Trained& member);

  Trained outer_state(const Parameter& parameter);

  /// The steps since the last outer step.
  std::int64_t& inner_steps();

  void change_weights(const std::function<void()>& write);

  /// Exchanges the model's weights with those of the island that is running.
  void swap_weights();

  void outer_step(const Groups& rule);

  Optimizer& inner_;
  Placement& placement_;
  GroupsOf<SgdRule> outer_;
  std::size_t sync_every_;
  std::vector<Parameter> members_;   // Those that were not frozen at the start.
  std::vector<std::size_t> places_;  // By member: its index in the inner optimizer.
  std::size_t running_ = never;      // The island whose weights the model has.
  std::int64_t dry_steps_ = 0;       // `inner_steps` in a dry run, whose arrays hold nothing.
  LightVector<Gradient> gradients_;  // By wave.
};

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/parallel/detail/outer_loop.ipp"
#endif
