#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <memory>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/unfused.hpp"
#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/dist/islands/int8_sum.hpp"
#include "lockstep/parallel/detail/outer_loop.hpp"

namespace lockstep::detail {

inline void apply_rule(const Groups& rule, const Trained& trained, const Piece& piece,
                       Placement& placement) {
  const Parameter& parameter = trained.parameter;
  dispatch(parameter.dtype(), [&]<class T>(T) {
    PieceUpdate<T> update(trained, piece, rule.granule(parameter.shape()), placement);
    rule.update(trained.group, update);
  });
}

inline void swap_bytes(std::byte* left, std::byte* right, std::size_t count) {
  std::array<std::byte, 4096> spare;
  for_each_window({0, count}, spare.size(), [&](Range part) {
    std::memcpy(spare.data(), left + part.begin, part.size());
    std::memcpy(left + part.begin, right + part.begin, part.size());
    std::memcpy(right + part.begin, spare.data(), part.size());
  });
}

LOCKSTEP_INLINE void OuterLoop::install(Optimizer& inner, const DiLoCoOptions& options) {
  ShardState& model = *shard_state_of(OptimizerAccess::trained(inner).front().parameter);
  if (!model.islands() || model.policy().options.no_sync) {
    fail("DiLoCo needs the option `islands`, which is the number of copies that train");
  }
  if (model.policy().mixed()) {
    fail("DiLoCo needs Precision::full, since islands would skip different steps");
  }
  if (options.sync_every == 0) {
    fail("DiLoCo: sync_every is 0, but must be at least 1");
  }
  model.groups().all->agree_on("DiLoCo's options",
                               concat("sync_every = ", options.sync_every, "\nlr = ", options.lr,
                                      "\nmomentum = ", options.momentum, "\n"),
                               caller());
  model.islands() = std::make_unique<OuterLoop>(model, inner, options);
}

LOCKSTEP_INLINE OuterLoop::OuterLoop(ShardState& model, Optimizer& inner,
                                     const DiLoCoOptions& options)
    : Islands(model),
      inner_(inner),
      placement_(*placement_of(OptimizerAccess::trained(inner).front().parameter)),
      outer_({.lr = options.lr, .momentum = options.momentum, .nesterov = options.momentum != 0}),
      sync_every_(options.sync_every) {
  const LightVector<Trained>& all = OptimizerAccess::trained(inner);
  for (std::size_t index = 0; index < all.size(); ++index) {
    if (!all[index].parameter.frozen()) {
      members_.push_back(all[index].parameter);
      places_.push_back(index);
    }
  }
  if (members_.empty()) {
    fail("DiLoCo: every parameter is frozen");
  }
}

LOCKSTEP_INLINE void OuterLoop::finish_gradients() {
  if (running_ == never) {
    fail("DiLoCo needs accumulate, which knows the island of each micro-batch");
  }
}

LOCKSTEP_INLINE void OuterLoop::add_arrays() {
  const LightVector<Trained>& all = OptimizerAccess::trained(inner_);
  for (std::size_t index = 0; index < all.size(); ++index) {
    const Parameter& parameter = all[index].parameter;
    if (!std::binary_search(places_.begin(), places_.end(), index)) {
      if (!parameter.frozen()) {
        fail("parameter ", parameter.name(), " was frozen when DiLoCo was constructed, so the ",
             "islands have no copies of it to train");
      }
      continue;
    }
    outer_state(parameter);
    const Piece piece = placement_.piece(parameter);
    for (std::size_t island = 0; island < deal().islands(); ++island) {
      weights_of(island, parameter);
      inner_state(island, all[index]);
    }
    if (compresses()) {
      add_residuals({parameter, piece.range}, array_for(parameter, piece, {}).counted);
    }
  }
  inner_steps();
}

LOCKSTEP_INLINE std::string OuterLoop::recipe() const {
  return concat("DiLoCo on ", deal().islands(), " islands", compresses() ? " that compress" : "");
}

LOCKSTEP_INLINE void OuterLoop::begin_island(std::size_t wave) {
  if (wave == 0) {
    gradients_.clear();
  }
  running_ = island_in(wave);
  for (const Parameter& parameter : members_) {
    parameter.zero_grad();
  }
  if (inner_steps() != 0) {
    swap_weights();
    return;
  }
  for (const Parameter& parameter : members_) {
    const Piece piece = placement_.piece(parameter);
    copy_entries(piece.weights, weights_of(running_, parameter).at(0), piece.range.size());
  }
}

LOCKSTEP_INLINE void OuterLoop::end_island(std::size_t wave, const Share& /*share*/) {
  model_.finish_gradients();
  Gradient gradient{.pieces = {}, .norm = std::sqrt(placement_.grad_squares(members_).value())};
  ParameterSpans spans;
  IslandMessage grads;
  for (const Parameter& parameter : members_) {
    Piece& piece = gradient.pieces.push_back(placement_.piece(parameter));
    piece.weights = weights_of(running_, parameter).at(0);
    piece.model_copy = {};
    spans.push_back({parameter, piece.grads ? piece.range : Range{}});
    grads.push_back(piece.grads);
  }
  if (wave + 1 < quota()) {
    const IslandMessage copy = stash(wave, spans, grads);
    for (std::size_t member = 0; member < members_.size(); ++member) {
      gradient.pieces[member].grads = spans[member].range.empty() ? grads[member] : copy[member];
    }
  }
  gradients_.push_back(std::move(gradient));
  if (inner_steps() != 0) {
    swap_weights();
  }
  running_ = never;
}

LOCKSTEP_INLINE void OuterLoop::abandon_island() {
  gradients_.clear();
  if (inner_steps() != 0) {
    swap_weights();
  }
  running_ = never;
}

LOCKSTEP_INLINE double OuterLoop::clip(double limit) {
  std::vector<std::int64_t> norms(deal().islands());
  for (std::size_t wave = 0; wave < gradients_.size(); ++wave) {
    Gradient& gradient = gradients_[wave];
    const double norm = gradient.norm * gradient.clip_factor;
    norms[island_in(wave)] = std::bit_cast<std::int64_t>(norm);
    gradient.clip_factor *= std::min(1.0, limit / (norm + 1e-6));
  }
  teams_.all_reduce_control(norms, Op::sum, "the islands' norms", caller());
  double squares = 0;
  for (const std::int64_t bits : norms) {
    squares += unfused(std::bit_cast<double>(bits) * std::bit_cast<double>(bits));
  }
  return std::sqrt(squares / static_cast<double>(norms.size()));
}

LOCKSTEP_INLINE void OuterLoop::step() {
  if (gradients_.empty()) {
    fail("DiLoCo has no gradients to step with. Call accumulate before each step");
  }
  const Groups& rule = OptimizerAccess::groups(inner_);
  model_.groups().all->agree_on("the optimizer's step", rule.settings(), caller());
  for (std::size_t wave = 0; wave < gradients_.size(); ++wave) {
    const std::size_t island = island_in(wave);
    for (std::size_t member = 0; member < members_.size(); ++member) {
      Piece piece = gradients_[wave].pieces[member];
      if (piece.grads) {
        Trained state = inner_state(island, OptimizerAccess::trained(inner_)[places_[member]]);
        auto* const steps =
            reinterpret_cast<std::int64_t*>(state.slots.back().entries.at(0).memory);
        state.steps = dry_run() ? 1 : ++*steps;
        state.slots.pop_back();
        piece.clip_factor = gradients_[wave].clip_factor;
        apply_rule(rule, state, piece, placement_);
      }
    }
  }
  gradients_.clear();
  if (std::cmp_greater_equal(++inner_steps(), sync_every_)) {
    outer_step(outer_);
  }
}

LOCKSTEP_INLINE void OuterLoop::finish() {
  if (inner_steps() != 0) {
    // The momentum is that of whole periods, and no further step could correct its overshoot.
    outer_step(GroupsOf<SgdRule>({.lr = 1}));
  }
}

LOCKSTEP_INLINE IslandArray OuterLoop::array_for(const Parameter& parameter, const Piece& piece,
                                                 const Slot& slot) const {
  const bool replicated = piece.replicated || slot.shared != 0;
  return {slot.name, slot.dtype, entries_of(slot, {0, parameter.numel()}).size(),
          piece.absent ? Range{} : entries_of(slot, piece.range),
          !piece.absent && model_.parts().counts(parameter) &&
              (!replicated || model_.group().rank() == 0)};
}

LOCKSTEP_INLINE Buffer OuterLoop::weights_of(std::size_t island, const Parameter& parameter) {
  return store_.entries(
      island, parameter,
      array_for(parameter, placement_.piece(parameter), {"weights", parameter.dtype()}));
}

LOCKSTEP_INLINE Trained OuterLoop::inner_state(std::size_t island, const Trained& member) {
  const Parameter& parameter = member.parameter;
  std::vector<Slot> slots =
      OptimizerAccess::groups(inner_).slots(member.group, parameter.shape(), parameter.dtype());
  slots.push_back({.name = "steps taken", .dtype = DType::int64, .shared = 1});
  Trained state{parameter, member.group, 0, {}};
  const Piece piece = placement_.piece(parameter);
  for (const Slot& slot : slots) {
    const IslandArray array = array_for(parameter, piece, slot);
    state.slots.push_back(
        {slot, array.size, array.held, store_.entries(island, parameter, array, slot.shared != 0)});
  }
  return state;
}

LOCKSTEP_INLINE Trained OuterLoop::outer_state(const Parameter& parameter) {
  const Slot slot{"outer momentum", parameter.dtype()};
  const IslandArray array = array_for(parameter, placement_.piece(parameter), slot);
  // Without dampening, SGD's first step is like any other on a momentum of zeros.
  return {parameter,
          0,
          2,
          {{slot, array.size, array.held, store_.entries(IslandStore::shared, parameter, array)}}};
}

LOCKSTEP_INLINE std::int64_t& OuterLoop::inner_steps() {
  const bool counted = model_.group().rank() == 0 && model_.parts().holds(members_.front()) &&
                       model_.parts().counts(members_.front());
  const Buffer count = store_.entries(IslandStore::shared, members_.front(),
                                      {"inner steps", DType::int64, 1, {0, 1}, counted}, true);
  return dry_run() ? dry_steps_ : *reinterpret_cast<std::int64_t*>(count.at(0).memory);
}

LOCKSTEP_INLINE void OuterLoop::change_weights(const std::function<void()>& write) {
  for (const Parameter& parameter : members_) {
    Access::values(parameter).version.bump();
  }
  placement_.set_weights(write);
}

LOCKSTEP_INLINE void OuterLoop::swap_weights() {
  change_weights([&] {
    for (const Parameter& parameter : members_) {
      const Piece piece = placement_.piece(parameter);
      for_each_pair(piece.weights, weights_of(running_, parameter).at(0), piece.range.size(), true,
                    [&](std::byte* model, std::byte* island, std::size_t count) {
                      swap_bytes(model, island, count * size_of(parameter.dtype()));
                    });
    }
  });
}

LOCKSTEP_INLINE void OuterLoop::outer_step(const Groups& rule) {
  ParameterSpans spans;
  for (const Parameter& parameter : members_) {
    if (model_.parts().holds(parameter)) {
      spans.push_back({parameter, placement_.piece(parameter).range});
    }
  }
  // Each island's weights are done with, so its change is written over them.
  LightVector<IslandMessage> changes(quota());
  LightVector<IslandMessage> residuals(quota());
  for (std::size_t wave = 0; wave < quota(); ++wave) {
    const std::size_t island = island_in(wave);
    for (const ParameterSpan& span : spans) {
      const Address change = changes[wave].push_back(weights_of(island, span.parameter).at(0));
      for_each_pair(placement_.piece(span.parameter).weights, change, span.range.size(), false,
                    [&](std::byte* shared, std::byte* own, std::size_t count) {
                      scale_values(own, change.dtype, -1, own, change.dtype, count);
                      add_values(shared, own, own, change.dtype, count);
                    });
      if (compresses()) {
        residuals[wave].push_back(add_to_residual(wave, span, change));
      }
    }
  }
  const IslandMessage& sum = changes.front();
  if (compresses()) {
    sum_in_int8(model_.groups(), deal(), spans, model_.policy().shards_optimizer(), residuals, sum);
  }
  for (std::size_t wave = 0; !compresses() && wave < deal().waves(); ++wave) {
    sum_.add_wave(teams_, deal(), wave, spans, wave < quota() ? &changes[wave] : nullptr, sum);
  }
  change_weights([&] {
    for (std::size_t span = 0; span < spans.size(); ++span) {
      if (const Parameter& parameter = spans[span].parameter; !parameter.frozen()) {
        Piece piece = placement_.piece(parameter);
        piece.grads = sum[span];
        piece.grad_factor = 1 / static_cast<double>(deal().islands());
        piece.clip_factor = 1;
        apply_rule(rule, outer_state(parameter), piece, placement_);
      }
    }
  });
  inner_steps() = 0;
}

}  // namespace lockstep::detail
