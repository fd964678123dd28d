#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/dist/islands/gradient_islands.hpp"
#include "lockstep/dist/islands/int8_sum.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::unique_ptr<IslandHooks> make_islands(ShardState& model) {
  return std::make_unique<GradientIslands>(model);
}

LOCKSTEP_INLINE void GradientIslands::end_island(std::size_t wave, const Share& share) {
  const auto lacks_sum = [](const FlatGradients::State* state) { return !state->holds_sum; };
  model_.reducer().wait();
  if (model_.phase() != Phase::accumulating || any_where(sums().states, lacks_sum)) {
    // No micro-batch reached this model. A round without one makes every sum -0.
    model_.scheduler().reduce_without_backward({1, false, share.total_weight});
    model_.reducer().wait();
  }
  const Sums own = sums();
  if (wave == 0) {
    waiting_.clear();
    waves_sent_ = 0;
  }
  if (!compresses() && deal().is_even() && wave + 1 < deal().waves()) {
    // Every team has an island in this wave, and they keep pace, so it can go at once.
    sum_.add_wave(teams_, deal(), waves_sent_++, own.spans, &own.message, own.message);
  } else if (wave + 1 == quota()) {
    waiting_.push_back(own.message);
    return;
  } else {
    waiting_.push_back(stash(wave, own.spans, own.message));
  }
  for (FlatGradients::State* state : own.states) {
    state->holds_sum = false;
  }
}

LOCKSTEP_INLINE void GradientIslands::finish_gradients() {
  model_.reducer().wait();
  const Sums own = sums();
  share_use(own);
  if (!std::exchange(in_step_, false)) {  // After the user's own `backward`, a team is one island.
    if (compresses()) {
      fail("compress needs accumulate, which knows the island of each micro-batch");
    }
    sum_.add_wave(teams_, Deal(teams_.size(), teams_.size()), 0, own.spans, &own.message,
                  own.message);
  } else if (compresses()) {
    add_compressed(own);
  } else {
    for (std::size_t next = 0; waves_sent_ + next < deal().waves(); ++next) {
      sum_.add_wave(teams_, deal(), waves_sent_ + next, own.spans,
                    next < waiting_.size() ? &waiting_[next] : nullptr, own.message);
    }
  }
}

LOCKSTEP_INLINE void GradientIslands::add_compressed(const Sums& own) {
  std::array<std::int64_t, 1> spoilt{step_is_spoilt() && step_is_spoilt()() ? 1 : 0};
  model_.groups().all->all_reduce_control(spoilt, Op::sum, "whether the step is sound", caller());
  if (spoilt[0] != 0) {
    return;
  }
  // A parameter with no gradient is not stepped, so its residuals wait.
  ParameterSpans spans;
  IslandMessage result;
  LightVector<IslandMessage> residuals(quota());
  for (std::size_t index = 0; index < own.spans.size(); ++index) {
    if (!own.states[index]->used) {
      continue;
    }
    const ParameterSpan& span = spans.push_back(own.spans[index]);
    result.push_back(own.message[index]);
    for (std::size_t wave = 0; wave < quota(); ++wave) {
      residuals[wave].push_back(add_to_residual(wave, span, waiting_[wave][index]));
    }
  }
  sum_in_int8(model_.groups(), deal(), spans, true, residuals, result);
}

LOCKSTEP_INLINE void GradientIslands::add_arrays() {
  if (!compresses()) {
    return;
  }
  model_.reducer().update_trainable();
  for (const Parameter& parameter : model_.parts().parameters()) {
    ParameterSpan span{parameter, {}};
    if (parameter.frozen()) {
      continue;
    }
    if (model_.parts().holds(parameter)) {
      const Home& home = model_.weights().home_of(parameter);
      span.range = home.flat->gradients->summed_range(home.segment);
    }
    add_residuals(span, model_.parts().counts(parameter));
  }
}

LOCKSTEP_INLINE std::string GradientIslands::recipe() const {
  return compresses() ? concat(deal().islands(), " islands that compress their gradients") : "";
}

LOCKSTEP_INLINE GradientIslands::Sums GradientIslands::sums() const {
  Sums all;
  for (Unit& unit : model_.weights().units()) {
    for (Flat& flat : unit.flats()) {
      for (std::size_t index = 0; flat.gradients && index < flat.segments().size(); ++index) {
        if (const Parameter& parameter = flat.segments()[index].parameter; !parameter.frozen()) {
          all.spans.push_back({parameter, flat.gradients->summed_range(index)});
          all.message.push_back(flat.gradients->sum_of(index));
          all.states.push_back(&flat.gradients->states()[index]);
        }
      }
    }
  }
  return all;
}

LOCKSTEP_INLINE void GradientIslands::share_use(const Sums& all) const {
  std::vector<std::int64_t> used;
  used.reserve(all.states.size());
  for (const FlatGradients::State* state : all.states) {
    used.push_back(state->used ? 1 : 0);
  }
  model_.groups().all_data().all_reduce_control(used, Op::max, "which parameters the islands used",
                                                caller());
  for (std::size_t index = 0; index < used.size(); ++index) {
    // A dry run hears nothing from the other teams.
    *all.states[index] = {.used = used[index] != 0 || dry_run(), .holds_sum = true};
  }
}

}  // namespace lockstep::detail
