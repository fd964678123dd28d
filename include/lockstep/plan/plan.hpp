#pragma once

// Predicts a run from the same units, layouts and policy that the run will use, and from a dry run
// of its graph. Parameters take no memory until they are used, so planning allocates none of them.
// group_plan.hpp does so for one data-parallel group, and this adds what passes between groups.

#include <algorithm>
#include <cstddef>
#include <memory>
#include <vector>

#include "lockstep/plan/group_plan.hpp"

namespace lockstep {
namespace detail {

class Planner {
 public:
  Planner(Module& model, const PlanOptions& options, const Groups& rule)
      : options_(checked(options)),
        data_(static_cast<std::size_t>(data_ranks(options.world, options.mesh))),
        stages_(static_cast<std::size_t>(options.mesh.pipeline)),
        tensor_(static_cast<std::size_t>(options.mesh.tensor)),
        specs_(find_units(model)),
        partition_(specs_, stages_, tensor_, options.sharding.layer_costs),
        ranks_(static_cast<std::size_t>(options.world)) {
    const Policy policy{options.stage, common_dtype(specs_), options.sharding};
    policy.validate();
    const Partition by_stage(specs_, stages_, 1, options.sharding.layer_costs);
    for (std::size_t stage = 0; stage < stages_; ++stage) {
      const std::vector<UnitSpec> units = by_stage.units_of({stage, 0}, specs_);
      const std::vector<PassEvent> events = events_of(model, stage, units);
      for (std::size_t tensor = 0; tensor < tensor_; ++tensor) {
        add_group({stage, tensor}, units, events, policy, rule);
      }
    }
  }

  const std::vector<RankPlan>& ranks() const { return ranks_; }

  /// Of the optimizer's state on all ranks together, without the master weights.
  std::size_t state_bytes() const { return state_bytes_; }

 private:
  /// The bytes of the weights that a rank shares with other stages.
  struct Ties {
    std::size_t borrowed = 0;
    std::size_t borrowed_gradients = 0;
    std::size_t returned = 0;  ///< The messages that carry those gradients.
    std::size_t lent = 0;      ///< After each update.
    std::size_t largest_lent = 0;
  };

  static const PlanOptions& checked(const PlanOptions& options) {
    if (options.world < 1 || options.micro_batches == 0) {
      fail("plan: there are ", options.world, " ranks and ", options.micro_batches,
           " micro-batches, but there must be at least one of each");
    }
    const bool divided = options.mesh.pipeline > 1 || options.mesh.tensor > 1;
    if ((divided || !options.stages.empty()) &&
        std::ssize(options.stages) != options.mesh.pipeline) {
      fail("plan: a mesh of ", options.mesh.pipeline, " pipeline stages needs a footprint of each ",
           "in `stages`, from stage_footprints, but there are ", options.stages.size());
    }
    return options;
  }

  const Footprint& pass_of(std::size_t stage) const {
    return options_.stages.empty() ? options_.activations : options_.stages[stage].pass;
  }

  bool is_lent(const Parameter& parameter) const {
    return !parameter.frozen() && partition_.holder(parameter).stages.size() > 1;
  }

  bool has_backward() const {
    const std::shared_ptr<const PassRecord>& record = pass_of(stages_ - 1).record;
    return !record ||
           std::ranges::count(record->events, PassEvent::Kind::backward, &PassEvent::kind) > 0;
  }

  /// Whether the stages that borrow it form its gradient, and send that back.
  bool is_returned(const Parameter& parameter) const {
    const std::vector<Parameter>& head = partition_.tied_head();
    const auto is_it = [&](const Parameter& other) { return other.is(parameter); };
    return is_lent(parameter) && has_backward() &&
           !(options_.stages.back().redoes_head && std::any_of(head.begin(), head.end(), is_it));
  }

  /// A gradient that is returned arrives before backward begins.
  std::vector<PassEvent> events_of(Module& model, std::size_t stage,
                                   const std::vector<UnitSpec>& units) const {
    const Footprint& pass = pass_of(stage);
    std::vector<PassEvent> events =
        pass.record ? unit_events(*pass.record, model, units) : unit_events(pass, units);
    for (std::size_t unit = 0; unit < units.size(); ++unit) {
      const std::vector<Parameter>& own = units[unit].parameters;
      const auto start = std::find_if(events.begin(), events.end(), [](const PassEvent& event) {
        return event.kind == PassEvent::Kind::backward;
      });
      if (start != events.end() && std::any_of(own.begin(), own.end(), [&](const Parameter& one) {
            return is_returned(one);
          })) {
        events.insert(start + 1,
                      PassEvent{PassEvent::Kind::gradient, unit, start->live, start->most});
      }
    }
    return events;
  }

  Ties ties_of(ModelRank place) const {
    Ties ties;
    for (const Parameter& parameter : partition_.parameters()) {
      const Holder& holder = partition_.holder(parameter);
      const std::size_t bytes = stored_size(parameter) * size_of(parameter.dtype());
      ties.borrowed += holder.borrowed_by(place) ? bytes : 0;
      if (is_lent(parameter) && holder.borrowed_by(place)) {
        const std::size_t gradient = is_returned(parameter) ? bytes : 0;
        ties.borrowed_gradients += gradient;
        ties.returned += sizeof(TensorHeader) + gradient;
      } else if (is_lent(parameter) && holder.held_by(place)) {
        ties.lent += (holder.stages.size() - 1) * bytes;
        ties.largest_lent = std::max(ties.largest_lent, bytes);
      }
    }
    return ties;
  }

  void add_group(ModelRank place, std::vector<UnitSpec> units, const std::vector<PassEvent>& events,
                 const Policy& policy, const Groups& rule) {
    for (UnitSpec& unit : units) {
      std::erase_if(unit.parameters,
                    [&](const Parameter& one) { return !partition_.holder(one).held_by(place); });
    }
    const GroupPlanner group(units, events, options_, policy, rule,
                             [this](const Parameter& one) { return is_lent(one); });
    state_bytes_ += group.state_bytes(
        [&](const Parameter& one) { return partition_.holder(one).counted_by(place); });
    const Ties ties = ties_of(place);
    const std::vector<RankPlan> plans = group.ranks();
    for (std::size_t rank = 0; rank < data_; ++rank) {
      RankPlan& plan = ranks_[(place.stage * data_ + rank) * tensor_ + place.tensor] = plans[rank];
      const std::size_t turns = chunk_at(options_.micro_batches, data_, rank).size();
      plan.held.params += ties.borrowed;
      plan.at_peak.params += ties.borrowed;
      plan.sent += ties.lent;
      if (turns > 0 && !options_.stages.empty()) {
        add_passes(place, turns, ties, policy, plan);
      }
      // The message that lends a weight is a copy, made while the weight is unsharded.
      MemoryBytes lending = plan.held;
      lending.params += policy.reshards() ? ties.largest_lent : 0;
      lending.buffers += ties.lent;
      plan.at_peak = lending.total() > plan.at_peak.total() ? lending : plan.at_peak;
    }
  }

  void add_passes(ModelRank place, std::size_t turns, const Ties& ties, const Policy& policy,
                  RankPlan& plan) const {
    const StageFootprint& stage = options_.stages[place.stage];
    const std::vector<std::size_t>& sums = stage.to_tensor_ranks;
    plan.sent +=
        turns * (stage.to_neighbours + (place.tensor < sums.size() ? sums[place.tensor] : 0));
    plan.sent += (options_.sharding.no_sync ? 1 : turns) * ties.returned;
    // A message is a copy, which is made once the pass has freed its activations.
    const std::size_t in_pass = plan.at_peak.total() - plan.held.total();
    plan.at_peak.buffers += ties.borrowed_gradients - std::min(ties.borrowed_gradients, in_pass);
    plan.at_peak.grads += ties.borrowed_gradients;
    const std::size_t ahead =
        forwards_ahead(stages_ - 1 - place.stage, policy.overlaps_messages(options_.remote));
    plan.at_peak.activations += std::min(turns - 1, ahead) * stage.pass.kept;
  }

  const PlanOptions& options_;
  std::size_t data_;
  std::size_t stages_;
  std::size_t tensor_;
  std::vector<UnitSpec> specs_;
  Partition partition_;
  std::vector<RankPlan> ranks_;
  std::size_t state_bytes_ = 0;
};

}  // namespace detail

/// What each rank will hold and send when `model` is trained by `accumulate` and `Opt`.
template <class Opt>
std::vector<RankPlan> plan(Module& model, const PlanOptions& options,
                           const typename Opt::Options& optimizer = {}) {
  return detail::Planner(model, options, detail::GroupsOf<typename Opt::Rule>(optimizer)).ranks();
}

}  // namespace lockstep
