#pragma once

#include <cmath>

#include "lockstep/core/inline.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/optim/optimizer.hpp"

namespace lockstep {

LOCKSTEP_INLINE void Optimizer::gather(detail::Where where) {
  const detail::Caller caller(where);
  for (const detail::Placed& part : placed()) {
    part.placement->gather();
  }
}

LOCKSTEP_INLINE void Optimizer::zero_grad() {
  if (detail::LocalSteps* local = local_steps()) {
    local->zero_grad();
  }
  for (const detail::Trained& trained : trained_) {
    trained.parameter.zero_grad();
  }
}

LOCKSTEP_INLINE double Optimizer::clip_grad_norm(double limit, detail::Where where) {
  const detail::Caller caller(where);
  if (!(limit > 0)) {
    detail::fail("clip_grad_norm: the limit is ", limit, ", but must be above 0");
  }
  if (detail::LocalSteps* local = local_steps()) {
    return local->clip(limit);
  }
  const detail::LightVector<detail::Placed> parts = placed();
  detail::ExactSum squares;
  for (const detail::Placed& part : parts) {
    squares.add(part.placement->grad_squares(part.parameters));
  }
  const double norm = std::sqrt(squares.value());
  if (const double factor = limit / (norm + 1e-6); factor < 1) {
    clipping_ = "gradients are clipped to " + detail::shortest(limit) + "\n";
    for (const detail::Placed& part : parts) {
      part.placement->clip(part.parameters, factor);
    }
  }
  return norm;
}

LOCKSTEP_INLINE bool Optimizer::step(detail::Where where) {
  const detail::Caller caller(where);
  const detail::Timed timed(detail::Activity::compute, "update");
  if (detail::LocalSteps* local = local_steps()) {
    local->step();
    return true;
  }
  const detail::LightVector<detail::Placed> parts = placed();
  admit(parts, false);
  for (const detail::Trained& trained : trained_) {
    require_averaged(trained.parameter);
  }
  const std::string agreed = settings() + std::exchange(clipping_, {});
  bool finite = true;
  for (const detail::Placed& part : parts) {
    finite = part.placement->begin_update(part.parameters, agreed) && finite;
  }
  if (!finite) {
    return false;
  }
  for (detail::Trained& trained : trained_) {
    update(trained);
  }
  for (const detail::Placed& part : parts) {
    part.placement->end_update(part.parameters);
  }
  return true;
}

LOCKSTEP_INLINE void Optimizer::finish(detail::Where where) {
  const detail::Caller caller(where);
  if (detail::LocalSteps* local = local_steps()) {
    local->finish();
  }
}

LOCKSTEP_INLINE Tensor Optimizer::weights(const Parameter& parameter, detail::Where where) {
  const detail::Caller caller(where);
  return detail::whole_copy(parameter);
}

LOCKSTEP_INLINE double Optimizer::loss_scale() const {
  const std::vector<detail::LossScale*> scales = loss_scales();
  return scales.empty() ? 1 : scales.front()->scale;
}

LOCKSTEP_INLINE MemoryBytes Optimizer::memory_bytes() const {
  MemoryBytes total;
  for (const detail::Placed& part : placed()) {
    part.placement->count(part.parameters, total);
  }
  for (const detail::Trained& trained : trained_) {
    for (const detail::SlotState& state : trained.slots) {
      state.entries.count(total);
    }
  }
  return total;
}

LOCKSTEP_INLINE void Optimizer::start(const std::vector<Parameter>& all) {
  if (all.empty()) {
    detail::fail(groups_->rule_name(), " was given no parameters");
  }
  assign(all, 0);
}

LOCKSTEP_INLINE void Optimizer::assign(const std::vector<Parameter>& parameters,
                                       std::size_t group) {
  for (const Parameter& parameter : parameters) {
    detail::Trained* const known = detail::first_where(
        trained_, [&](const auto& trained) { return trained.parameter.is(parameter); });
    if (known != nullptr) {
      known->group = group;
    } else {
      detail::state_of(parameter);  // Refuses an undefined one.
      trained_.push_back({parameter, group, 0, {}});
    }
  }
  admit(placed(), true);
}

LOCKSTEP_INLINE detail::LightVector<detail::Placed> Optimizer::placed() const {
  std::vector<Parameter> parameters;
  parameters.reserve(trained_.size());
  for (const detail::Trained& trained : trained_) {
    parameters.push_back(trained.parameter);
  }
  return detail::group_by_placement(parameters);
}

LOCKSTEP_INLINE detail::LocalSteps* Optimizer::local_steps() const {
  return sharded_.empty() ? nullptr : sharded_.front()->local_steps();
}

LOCKSTEP_INLINE std::vector<detail::LossScale*> Optimizer::loss_scales() const {
  std::vector<detail::LossScale*> scales;
  for (const detail::Placed& part : placed()) {
    if (detail::LossScale* scale = part.placement->loss_scale()) {
      scales.push_back(scale);
    }
  }
  return scales;
}

LOCKSTEP_INLINE void Optimizer::require_averaged(const Parameter& parameter) {
  const detail::Leaf& leaf = detail::leaf_of(parameter);
  if (leaf.unaveraged == 0 || parameter.frozen()) {
    return;
  }
  if (leaf.place) {
    detail::fail("parameter ", parameter.name(), " is sharded, but got its gradient in the ",
                 "accumulate of a model that is not, so that is no mean. Shard both models, or ",
                 "call zero_grad() before this one's own backward");
  }
  if (detail::state_of(parameter).owner.expired() && leaf.gradient.defined() &&
      detail::Access::values(leaf.gradient).version.value() < leaf.unaveraged) {
    detail::fail("parameter ", parameter.name(), " is not sharded, but got its gradient in the ",
                 "accumulate of a model that is, so that has only this rank's micro-batches. ",
                 "Shard both models, or call zero_grad() before this one's own backward");
  }
}

LOCKSTEP_INLINE void Optimizer::admit(const detail::LightVector<detail::Placed>& parts,
                                      bool again) {
  const auto granule_of = [this](const Shape& shape) { return groups_->granule(shape); };
  detail::LightVector<std::shared_ptr<detail::Placement>> sharded;
  const Parameter* unsharded = nullptr;
  for (const detail::Placed& part : parts) {
    const detail::LocalSteps* local = part.placement->local_steps();
    if (local != nullptr && (&local->owner() != this || parts.size() > 1)) {
      detail::fail("DiLoCo steps one whole model, and no other optimizer may step that model");
    }
    const bool known =
        detail::any_where(sharded_, [&](const auto& one) { return one == part.placement; });
    if ((known && !again) || part.placement->admit(part.parameters, granule_of)) {
      sharded.push_back(part.placement);
    }
    for (const Parameter& parameter : part.parameters) {
      const bool alone = !parameter.frozen() && detail::state_of(parameter).owner.expired();
      unsharded = alone ? &parameter : unsharded;
    }
  }
  if (!sharded.empty() && unsharded != nullptr) {
    detail::fail("parameter ", unsharded->name(), " is not sharded, as this optimizer's others ",
                 "are, so each rank would step it differently. Shard it too");
  }
  sharded_ = std::move(sharded);
}

LOCKSTEP_INLINE void Optimizer::update(detail::Trained& trained) const {
  const std::shared_ptr<detail::Placement> placement = detail::placement_of(trained.parameter);
  const detail::Piece piece = placement->piece(trained.parameter);
  if (!piece.grads && !piece.stepped_elsewhere) {
    return;
  }
  make_slots(trained, piece);
  ++trained.steps;
  detail::Access::values(trained.parameter).version.bump();
  if (piece.absent) {  // Only the count and the names of the slots are kept, for checkpoints.
    return;
  }
  dispatch(trained.parameter.dtype(), [&]<class T>(T) {
    detail::PieceUpdate<T> piece_update(trained, piece, granule(trained), *placement);
    groups_->update(trained.group, piece_update);
  });
}

LOCKSTEP_INLINE std::size_t Optimizer::granule(const detail::Trained& trained) const {
  return groups_->granule(trained.parameter.shape());
}

LOCKSTEP_INLINE std::string Optimizer::settings() const {
  std::string text = groups_->settings();
  for (const detail::Trained& trained : trained_) {
    text.append(trained.parameter.name()).append(" is in group ");
    text.append(std::to_string(trained.group)).append("\n");
  }
  return text;
}

LOCKSTEP_INLINE void Optimizer::make_slots(detail::Trained& trained,
                                           const detail::Piece& piece) const {
  const Parameter& parameter = trained.parameter;
  const auto entries_here = [&](const Slot& slot) {
    return piece.absent ? Range{} : detail::entries_of(slot, piece.range);
  };
  for (const detail::SlotState& state : trained.slots) {
    if (state.held != entries_here(state.slot)) {
      detail::fail(groups_->rule_name(), " has state for another part of parameter ",
                   parameter.name(), " than this rank has now. Construct optimizers after ",
                   "sharding, and all of them before the first step");
    }
  }
  const std::shared_ptr<detail::Disk> disk = detail::placement_of(parameter)->disk();
  const std::vector<Slot> slots =
      groups_->slots(trained.group, parameter.shape(), parameter.dtype());
  for (std::size_t index = trained.slots.size(); index < slots.size(); ++index) {
    const Slot& slot = slots[index];
    if (slot.stride == 0 || granule(trained) % slot.stride != 0) {
      detail::fail(groups_->rule_name(), ": the stride of slot ", slot.name, " is ", slot.stride,
                   ", which does not divide the granule, ", granule(trained));
    }
    const Range held = entries_here(slot);
    trained.slots.push_back({slot, detail::entries_of(slot, {0, parameter.numel()}).size(), held,
                             detail::Buffer(held.size(), slot.dtype, detail::Category::optimizer,
                                            slot.shared != 0 ? nullptr : disk)});
  }
}

namespace detail {

LOCKSTEP_INLINE std::vector<LossScale*> OptimizerAccess::loss_scales(const Optimizer& optimizer) {
  return optimizer.loss_scales();
}

LOCKSTEP_INLINE void OptimizerAccess::make_slots(const Optimizer& optimizer, Trained& trained) {
  optimizer.make_slots(trained, piece_of(trained.parameter));
}

}  // namespace detail

}  // namespace lockstep
