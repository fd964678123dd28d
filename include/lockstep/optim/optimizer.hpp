#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <utility>
#include <vector>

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
  void gather(detail::Where where = {});

  void zero_grad();

  /// Scales the gradients so that their joint norm is at most `limit`, and returns the norm they
  /// had. An infinite limit only measures.
  double clip_grad_norm(double limit, detail::Where where = {});

  /// Updates every parameter that has a gradient. Returns false if, in mixed precision, a gradient
  /// overflowed: then nothing changes but the loss scale.
  bool step(detail::Where where = {});

  /// Call after the last step. If `DiLoCo` is between outer steps, the model gets its islands'
  /// mean.
  void finish(detail::Where where = {});

  /// Sets the first group's rate. Each other group keeps its present ratio to it.
  void set_lr(double lr) { groups_->set_lr(lr); }

  /// A whole copy of a parameter at full precision, wherever it is held. In a loss, its gradient
  /// goes to the parameter.
  Tensor weights(const Parameter& parameter, detail::Where where = {});

  /// The present loss scale, or 1 outside mixed precision. Of several models, it is the first's.
  double loss_scale() const;

  /// The `params`, `grads` and `optimizer` bytes that this rank has allocated for it at this
  /// moment.
  MemoryBytes memory_bytes() const;

 protected:
  explicit Optimizer(std::unique_ptr<detail::Groups> groups) : groups_(std::move(groups)) {}

  void start(const std::vector<Parameter>& all);
  void assign(const std::vector<Parameter>& parameters, std::size_t group);

  detail::Groups& groups() const { return *groups_; }

 private:
  friend struct detail::OptimizerAccess;

  detail::LightVector<detail::Placed> placed() const;

  detail::LocalSteps* local_steps() const;

  /// One for each sharded model in 16 bits that it steps.
  std::vector<detail::LossScale*> loss_scales() const;

  /// A gradient that the user has since written to is taken to have been averaged by hand.
  static void require_averaged(const Parameter& parameter);

  /// Tells each placement of its parameters: `again`, or only if the model was sharded since.
  void admit(const detail::LightVector<detail::Placed>& parts, bool again);

  void update(detail::Trained& trained) const;
  std::size_t granule(const detail::Trained& trained) const;
  std::string settings() const;

  /// Allocates the slots that the rule asks for and the parameter does not have yet.
  void make_slots(detail::Trained& trained, const detail::Piece& piece) const;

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
  static std::vector<LossScale*> loss_scales(const Optimizer& optimizer);
  static bool takes_local_steps(const Optimizer& optimizer) {
    return optimizer.local_steps() != nullptr;
  }
  static LightVector<Trained>& trained(Optimizer& optimizer) { return optimizer.trained_; }
  static void make_slots(const Optimizer& optimizer, Trained& trained);
};

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/optim/optimizer.ipp"
#endif
