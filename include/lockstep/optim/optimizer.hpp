#pragma once

#include <cmath>
#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "lockstep/core/entry_point.hpp"
#include "lockstep/core/light/lookup.hpp"
#include "lockstep/core/light/vector.hpp"
#include "lockstep/optim/groups.hpp"
#include "lockstep/optim/update.hpp"

namespace lockstep {
namespace detail {
struct OptimizerAccess;
}

/// What every optimizer does, plain or sharded. If its model is sharded, every rank must make the
/// same calls of `gather`, `clip_grad_norm`, `step` and `weights`.
class Optimizer {
 public:
  Optimizer(const Optimizer&) = delete;
  Optimizer& operator=(const Optimizer&) = delete;
  virtual ~Optimizer() = default;

  /// Makes usable, until the next step, the parameters that no layer gathers for itself.
  void gather(detail::Where where = {}) {
    const detail::Caller caller(where);
    for (const detail::Placed& part : placed()) {
      part.placement->gather();
    }
  }

  void zero_grad() {
    for (const detail::Trained& trained : trained_) {
      trained.parameter.zero_grad();
    }
  }

  /// Scales the gradients so that their joint norm is at most `limit`, and returns the norm they
  /// had. An infinite limit only measures.
  LOCKSTEP_ENTRY_POINT double clip_grad_norm(double limit, detail::Where where = {}) {
    const detail::Caller caller(where);
    if (!(limit > 0)) {
      detail::fail("clip_grad_norm: the limit is ", limit, ", but must be above 0");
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

  /// Updates every parameter that has a gradient. Returns false if, in mixed precision, a gradient
  /// overflowed: then nothing changes but the loss scale.
  LOCKSTEP_ENTRY_POINT bool step(detail::Where where = {}) {
    const detail::Caller caller(where);
    const detail::Timed timed(detail::Activity::compute, "update");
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

  /// Sets the first group's rate. Each other group keeps its present ratio to it.
  void set_lr(double lr) { groups_->set_lr(lr); }

  /// A whole copy of a parameter at full precision, wherever it is held. In a loss, its gradient
  /// goes to the parameter.
  Tensor weights(const Parameter& parameter, detail::Where where = {}) {
    const detail::Caller caller(where);
    return detail::whole_copy(parameter);
  }

  /// The present loss scale, or 1 outside mixed precision. Of several models, it is the first's.
  double loss_scale() const {
    const std::vector<detail::LossScale*> scales = loss_scales();
    return scales.empty() ? 1 : scales.front()->scale;
  }

  /// The `params`, `grads` and `optimizer` bytes that this rank has allocated for it at this
  /// moment.
  MemoryBytes memory_bytes() const {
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

 protected:
  explicit Optimizer(std::unique_ptr<detail::Groups> groups) : groups_(std::move(groups)) {}

  void start(const std::vector<Parameter>& all) {
    if (all.empty()) {
      detail::fail(groups_->rule_name(), " was given no parameters");
    }
    assign(all, 0);
  }

  LOCKSTEP_ENTRY_POINT void assign(const std::vector<Parameter>& parameters, std::size_t group) {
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

  detail::Groups& groups() const { return *groups_; }

 private:
  friend struct detail::OptimizerAccess;

  detail::LightVector<detail::Placed> placed() const {
    std::vector<Parameter> parameters;
    parameters.reserve(trained_.size());
    for (const detail::Trained& trained : trained_) {
      parameters.push_back(trained.parameter);
    }
    return detail::group_by_placement(parameters);
  }

  /// One for each sharded model in 16 bits that it steps.
  std::vector<detail::LossScale*> loss_scales() const {
    std::vector<detail::LossScale*> scales;
    for (const detail::Placed& part : placed()) {
      if (detail::LossScale* scale = part.placement->loss_scale()) {
        scales.push_back(scale);
      }
    }
    return scales;
  }

  /// A gradient that the user has since written to is taken to have been averaged by hand.
  static void require_averaged(const Parameter& parameter) {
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

  /// Tells each placement of its parameters: `again`, or only if the model was sharded since.
  void admit(const detail::LightVector<detail::Placed>& parts, bool again) {
    const auto granule_of = [this](const Shape& shape) { return groups_->granule(shape); };
    detail::LightVector<std::shared_ptr<detail::Placement>> sharded;
    const Parameter* unsharded = nullptr;
    for (const detail::Placed& part : parts) {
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

  void update(detail::Trained& trained) const {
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

  std::size_t granule(const detail::Trained& trained) const {
    return groups_->granule(trained.parameter.shape());
  }

  std::string settings() const {
    std::string text = groups_->settings();
    for (const detail::Trained& trained : trained_) {
      text.append(trained.parameter.name()).append(" is in group ");
      text.append(std::to_string(trained.group)).append("\n");
    }
    return text;
  }

  /// Allocates the slots that the rule asks for and the parameter does not have yet.
  void make_slots(detail::Trained& trained, const detail::Piece& piece) const {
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

  std::unique_ptr<detail::Groups> groups_;
  detail::LightVector<std::shared_ptr<detail::Placement>>
      sharded_;  // The models that it keeps sharded.
  detail::LightVector<detail::Trained> trained_;
  std::string clipping_;  // What was done since the last step, for ranks to compare.
};

namespace detail {

/// The part of an optimizer that depends on its rule's type.
template <class UpdateRule>
class OptimizerOf : public Optimizer {
 public:
  using Rule = UpdateRule;
  using Options = typename Rule::Options;

  /// Moves `parameters` into a new group, and returns its number. Options that are left out of the
  /// braces, as in `{.weight_decay = 0}`, are the first group's.
  std::size_t add_group(const std::vector<Parameter>& parameters,
                        const typename BracedOptions<Rule>::Type& changes) {
    if constexpr (requires { changes.over(options()); }) {
      return add_whole_group(parameters, changes.over(options()));
    } else {
      return add_whole_group(parameters, changes);
    }
  }

  /// The same with a complete `Options`, of which every field counts.
  template <std::convertible_to<Options> Whole>
  std::size_t add_group(const std::vector<Parameter>& parameters, const Whole& whole) {
    return add_whole_group(parameters, whole);
  }

  /// A group's options, which may be changed between steps. The constructor's are group 0.
  Options& options(std::size_t group = 0) { return typed().options(group); }

 protected:
  explicit OptimizerOf(const Options& options)
      : Optimizer(std::make_unique<GroupsOf<Rule>>(options)) {}

 private:
  std::size_t add_whole_group(const std::vector<Parameter>& parameters, const Options& whole) {
    const std::size_t group = typed().add(whole);
    assign(parameters, group);
    return group;
  }

  GroupsOf<Rule>& typed() { return static_cast<GroupsOf<Rule>&>(groups()); }
};

/// How checkpoints see an optimizer.
struct OptimizerAccess {
  static Groups& groups(const Optimizer& optimizer) { return *optimizer.groups_; }
  static std::vector<LossScale*> loss_scales(const Optimizer& optimizer) {
    return optimizer.loss_scales();
  }
  static LightVector<Trained>& trained(Optimizer& optimizer) { return optimizer.trained_; }
  static void make_slots(const Optimizer& optimizer, Trained& trained) {
    optimizer.make_slots(trained, piece_of(trained.parameter));
  }
};

}  // namespace detail
}  // namespace lockstep
