#pragma once

// One rank's side of a sharded model, at any stage: its units, and the parts that move them.
// `ShardedModel` and the optimizers made on it keep it alive. What it does for an optimizer is in
// sharded_placement.hpp.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <numeric>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lockstep/dist/detail/buffers.hpp"
#include "lockstep/dist/detail/initial_weights.hpp"
#include "lockstep/dist/detail/leftover_shards.hpp"
#include "lockstep/dist/detail/scheduler.hpp"

namespace lockstep::detail {

class ShardState : public Placement {
 public:
  /// Use `shard_units`, which first checks that the ranks agree. `number` tells the models of one
  /// group apart.
  ShardState(const std::vector<UnitSpec>& specs, Policy policy, const Granule& granule,
             std::size_t number, std::shared_ptr<LeftoverShards> leftovers)
      : policy_(std::move(policy)),
        leftovers_(std::move(leftovers)),
        disk_(policy_.offloads() ? std::make_shared<Disk>(policy_.options.offload) : nullptr),
        channel_(leftovers_->group(), number, policy_.overlaps(leftovers_->group().remote())),
        modules_(specs.front().module != nullptr ? named_modules(*specs.front().module)
                                                 : std::vector<Named<Module*>>{}),
        buffers_(modules_, channel_.group()) {
    make_units(specs, granule);
    reducer_.follow_freezing();
    InitialWeights initial(group(), policy_);
    for (Unit& unit : units_) {
      for (Flat& flat : unit.flats()) {
        initial.move_into(flat.weights);
      }
    }
    all_gather_all_weights();
  }
  ShardState(const ShardState&) = delete;
  ShardState& operator=(const ShardState&) = delete;
  ~ShardState() override { detach(); }

  Group& group() const { return channel_.group(); }
  Channel& channel() { return channel_; }
  Scheduler& scheduler() { return scheduler_; }
  ReplicatedBuffers& buffers() { return buffers_; }
  Phase phase() const { return reducer_.phase(); }
  const std::vector<Named<Module*>>& modules() const { return modules_; }
  /// Brackets a call of the whole model.
  const std::shared_ptr<CallHook>& root_hook() const { return hooks_.front(); }
  std::shared_ptr<Disk> disk() const override { return disk_; }
  bool attached() const { return leftovers_ != nullptr; }

  /// Makes the gradients final, after whatever rounds there have been since they were zeroed.
  void finish_gradients() {
    if (phase() == Phase::reduced) {
      return;
    }
    if (phase() == Phase::zeroed || reducer_.postponed()) {
      scheduler_.reduce_without_backward(scheduler_.round_of_all(true));
    }
    channel_.finish_posted();
    reducer_.finish();
    scheduler_.log().end_step();
  }

  /// Ends a step that was written by hand: all ranks get the same gradients and buffers.
  void sync_grads() {
    if (phase() != Phase::reduced) {
      finish_gradients();
      buffers_.synchronise();
    }
  }

  /// Makes the parameters ordinary again, without communicating. Those that this rank does not have
  /// whole and at full precision will load from the shards that are left over.
  void detach() {
    if (!attached()) {
      return;
    }
    reducer_.abandon();
    channel_.abandon_posted();
    scheduler_.detach();
    buffers_.detach();
    hooks_.clear();
    for (const Unit& unit : units_) {
      unit.each_parameter([](const Parameter& parameter) {
        const std::lock_guard lock(state_of(parameter).mutex);
        state_of(parameter).owner.reset();
        state_of(parameter).rank_thread = {};
        Access::values(parameter).sharded = false;
      });
      for (const Flat& flat : unit.flats()) {
        if (policy_.mixed() || (policy_.shards_parameters() && !unit.in_use())) {
          leftovers_->keep(flat.weights, disk_);
        }
      }
    }
    homes_.clear();
    units_.clear();
    leftovers_ = nullptr;
  }

 protected:
  /// Where a parameter is.
  struct Home {
    Unit* unit;
    Flat* flat;
    std::size_t segment;
    std::size_t granule;        ///< The multiple at which all its optimizers allow a cut.
    std::uint64_t version = 0;  ///< When it was last known to be the same on all ranks.
  };

  const Policy& policy() const { return policy_; }
  Units& units() { return units_; }
  const Units& units() const { return units_; }
  Reducer& reducer() { return reducer_; }
  Home& home_of(const Parameter& parameter) { return homes_.at(&state_of(parameter)); }

  /// Stages 1 and 2: gives every rank the others' chunks of these units, or of `only` some buffers.
  void all_gather_weights(const std::vector<std::size_t>& units, const std::string& name,
                          const std::unordered_set<const Flat*>* only) {
    std::vector<Group::Gathered> parts;
    for (const std::size_t unit : units) {
      for (const Flat& flat : units_[unit].flats()) {
        if (policy_.shards_optimizer() && !policy_.shards_parameters() &&
            (only == nullptr || only->contains(&flat))) {
          parts.push_back(flat.weights.updated_chunks());
        }
      }
    }
    if (parts.empty()) {
      return;
    }
    const auto arrival = std::make_shared<Request>(
        channel_.start([parts, name, type = policy_.weight_type()](Group& group, Where where) {
          group.all_gather(parts, type, "the new weights of " + name, where);
        }));
    for (const std::size_t unit : units) {
      units_[unit].expect(arrival);
    }
  }

  void all_gather_all_weights() {
    std::vector<std::size_t> all(units_.size());
    std::iota(all.begin(), all.end(), 0);
    all_gather_weights(all, "the model", nullptr);
    for (auto& entry : homes_) {
      entry.second.version = Version::now();
    }
  }

 private:
  class Hook final : public CallHook {
   public:
    Hook(Scheduler& scheduler, std::size_t unit) : scheduler_(scheduler), unit_(unit) {}
    void enter() override { scheduler_.enter(unit_); }
    void leave() noexcept override { scheduler_.leave(unit_); }

   private:
    Scheduler& scheduler_;
    std::size_t unit_;
  };

  void make_units(const std::vector<UnitSpec>& specs, const Granule& granule) {
    Sharder sharder(group().size(), granule);
    // Ranks compare the names, so they cannot take one model's collective for another's.
    const std::string suffix =
        channel_.model() == 0 ? "" : concat(" of model ", channel_.model() + 1);
    for (const UnitSpec& spec : specs) {
      const std::size_t number = units_.size();
      Unit& unit = units_.emplace_back(spec.name + suffix, number, sharder.lay_out(spec), policy_,
                                       channel_, disk_);
      hooks_.push_back(std::make_shared<Hook>(scheduler_, number));
      if (spec.module != nullptr) {
        ModuleAccess::hook(*spec.module) = hooks_.back();
      }
      for (Flat& flat : unit.flats()) {
        for (std::size_t index = 0; index < flat.segments().size(); ++index) {
          const Parameter& parameter = flat.segments()[index].parameter;
          homes_[&state_of(parameter)] = {&unit, &flat, index, granule(parameter.shape())};
        }
      }
    }
  }

  Policy policy_;
  std::shared_ptr<LeftoverShards> leftovers_;  // Null once detached.
  std::shared_ptr<Disk> disk_;
  Channel channel_;
  std::vector<Named<Module*>> modules_;
  ReplicatedBuffers buffers_;
  Units units_;
  Reducer reducer_{units_, policy_, channel_, disk_};
  Scheduler scheduler_{units_, reducer_, policy_, channel_};
  std::vector<std::shared_ptr<CallHook>> hooks_;  // By unit.
  std::unordered_map<const ParameterState*, Home> homes_;
};

}  // namespace lockstep::detail
