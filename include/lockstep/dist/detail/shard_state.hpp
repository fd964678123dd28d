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
#include "lockstep/dist/detail/model_parts.hpp"
#include "lockstep/dist/detail/scheduler.hpp"

namespace lockstep::detail {

class ShardState : public Placement {
 public:
  /// Use `shard_units`, which first checks that the ranks agree. `number` tells the models of one
  /// group apart.
  ShardState(const std::vector<UnitSpec>& specs, const MeshGroups& groups, Policy policy,
             const Granule& granule, std::size_t number, std::shared_ptr<LeftoverShards> leftovers)
      : policy_(std::move(policy)),
        leftovers_(std::move(leftovers)),
        disk_(policy_.offloads() ? std::make_shared<Disk>(policy_.options.offload) : nullptr),
        channel_(groups, number, policy_.overlaps(groups.all->remote())),
        modules_(specs.front().module != nullptr ? named_modules(*specs.front().module)
                                                 : std::vector<Named<Module*>>{}),
        buffers_(modules_, *groups.data, *groups.all),
        parts_(groups.divides_model() ? groups.divide(specs, groups, policy_)
                                      : std::make_unique<ModelParts>(specs, groups)) {
    make_units(units_with(specs, [&](const Parameter& one) { return parts_->holds(one); }),
               granule);
    reducer_.follow_freezing();
    take_initial_weights();
    all_gather_all_weights();
  }
  ShardState(const ShardState&) = delete;
  ShardState& operator=(const ShardState&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only undefined tensors throw, and it holds none.
  ~ShardState() override { detach(); }

  Group& group() const { return channel_.group(); }
  const MeshGroups& groups() const { return channel_.groups(); }
  const Policy& policy() const { return policy_; }
  const ModelParts& parts() const { return *parts_; }
  const Units& units() const { return units_; }
  Reducer& reducer() { return reducer_; }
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

  /// Gives every rank the same buffers, with all the updates that are due.
  void synchronise_buffers() {
    buffers_.synchronise();
    parts_->share_buffers();
  }

  /// Ends a step that was written by hand: all ranks get the same gradients and buffers.
  void sync_grads() {
    if (phase() != Phase::reduced) {
      finish_gradients();
      buffers_.synchronise();
    }
  }

  /// An idle rank's part in what the busy ones are doing.
  void obey(const Command& command) {
    if (command.kind != Command::Kind::assemble) {
      scheduler_.obey(command);
      return;
    }
    const Parameter& parameter = parts_->parameters().at(command.subject);
    const Scratch<std::byte> unused(command.range.size() * size_of(parameter.dtype()));
    assemble(parameter, command.range, unused.data());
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
    for (const Parameter& parameter : parts_->parameters()) {
      const std::lock_guard lock(state_of(parameter).mutex);
      state_of(parameter).owner.reset();
      state_of(parameter).rank_thread = {};
      Access::values(parameter).sharded = false;
    }
    leave_shards();
    parts_->detach();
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

  Units& units() { return units_; }
  Home& home_of(const Parameter& parameter) { return homes_.at(&state_of(parameter)); }

  /// How all ranks get a copy of a parameter, from whichever hold it. It outlasts this object.
  /// `this_stage_only` leaves out the other stages of a pipeline.
  Assemble assembler_of(const Parameter& parameter, bool this_stage_only = false) {
    Assemble from_shards;
    if (parts_->holds(parameter)) {
      const Home& home = home_of(parameter);
      from_shards = assembler(home.flat->weights.full_precision(),
                              home.flat->segments()[home.segment].range.begin, channel_.shards());
    }
    return parts_->from_holder(parameter, std::move(from_shards), this_stage_only);
  }

  /// Gives the stages that borrow this parameter its new values. `sparing` saves the memory of a
  /// whole message, but makes the holder wait for them, which a step should not.
  void lend(const Parameter& parameter, bool sparing) {
    if (parts_->borrows(parameter)) {
      parts_->lend(parameter, sparing);
    } else if (parts_->lends(parameter)) {
      home_of(parameter).unit->unshard();
      parts_->lend(parameter, sparing);
      home_of(parameter).unit->reshard();
    }
  }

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
        channel_.start([parts, name, type = policy_.weight_type(), &shards = channel_.shards()](
                           Group& /*data*/, Where where) {
          shards.all_gather(parts, type, "the new weights of " + name, where);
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
    for (const Parameter& parameter : parts_->parameters()) {
      lend(parameter, /*sparing=*/true);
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
    Sharder sharder(channel_.shards().size(), granule);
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
        hook_slices(*spec.module);
      }
      for (Flat& flat : unit.flats()) {
        for (std::size_t index = 0; index < flat.segments().size(); ++index) {
          const Parameter& parameter = flat.segments()[index].parameter;
          homes_[&state_of(parameter)] = {&unit, &flat, index, granule(parameter.shape())};
          Access::values(parameter).fetch = [this, number] { scheduler_.fetch(number); };
        }
      }
    }
  }

  /// A layer that has been split is never called itself, so its slices stand for it.
  void hook_slices(const Module& layer) {
    for (const auto& child : ModuleAccess::children(layer)) {
      const auto& own = ModuleAccess::own_parameters(*child.value);
      if (!own.empty() && own.front().value.defined() && state_of(own.front().value).slice) {
        ModuleAccess::hook(*child.value) = hooks_.back();
      }
    }
  }

  void take_initial_weights() {
    const auto piece_here = [&](const Parameter& parameter) {
      if (!parts_->holds(parameter)) {
        return Piece{};
      }
      const Home& home = home_of(parameter);
      return home.flat->weights.piece(home.flat->segments()[home.segment]);
    };
    InitialWeights(*groups().all, policy_, policy_.shards_optimizer() || groups().divides_model())
        .fill(parts_->parameters(), piece_here, [&](const Parameter& parameter) {
          if (parts_->holds(parameter)) {
            const Home& home = home_of(parameter);
            home.flat->weights.bind(home.flat->segments()[home.segment]);
          } else {
            parts_->make_absent(parameter);
          }
        });
    for (const Unit& unit : units_) {
      for (const Flat& flat : unit.flats()) {
        flat.weights.copy_from_master();
      }
    }
  }

  void leave_shards() {
    if (groups().divides_model()) {
      for (const Parameter& parameter : parts_->parameters()) {
        leftovers_->keep(parameter, assembler_of(parameter), disk_);
      }
      return;
    }
    for (const Unit& unit : units_) {
      for (const Flat& flat : unit.flats()) {
        if (policy_.mixed() || (policy_.shards_parameters() && !unit.in_use())) {
          leftovers_->keep(flat.weights, channel_.shards(), disk_);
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
  std::unique_ptr<ModelParts> parts_;
  Units units_;
  Reducer reducer_{units_, policy_, channel_, disk_};
  Scheduler scheduler_{units_, reducer_, policy_, channel_};
  std::vector<std::shared_ptr<CallHook>> hooks_;  // By unit.
  std::unordered_map<const ParameterState*, Home> homes_;
};

}  // namespace lockstep::detail
