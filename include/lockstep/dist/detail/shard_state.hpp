#pragma once

// One rank's side of a sharded model, at any stage. It owns the units, and is the placement in
// which optimizers find their pieces. `ShardedModel` and the optimizers made on it keep it alive.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <numeric>
#include <span>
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

class ShardState final : public Placement {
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

  // What follows is the placement.

  void zero_grad(const Parameter& parameter) override {
    const Home& home = home_of(parameter);
    reducer_.zero(home.flat->gradients.get(), home.segment);
  }

  /// Moves the cuts between the ranks, if they lie where the optimizer allows none.
  bool admit(const Parameters& parameters, const Granule& granule) override {
    bool coarser = false;
    for (const Parameter& parameter : parameters) {
      std::size_t& known = home_of(parameter).granule;
      coarser =
          std::exchange(known, std::lcm(known, granule(parameter.shape()))) != known || coarser;
    }
    for (Unit& unit : units_) {
      for (Flat& flat : unit.flats()) {
        if (coarser && policy_.shards_optimizer()) {
          align_cuts(unit, flat);
        }
      }
    }
    return !policy_.ddp;
  }

  Piece piece(const Parameter& parameter) override {
    if (policy_.ddp) {
      return Placement::piece(parameter);
    }
    const Home& home = home_of(parameter);
    Piece piece = home.flat->weights.piece(home.flat->segments()[home.segment]);
    if (has_gradient(parameter)) {
      home.flat->gradients->attach(home.segment, piece);
    }
    return piece;
  }

  ExactSum grad_squares(const Parameters& parameters) override {
    require_gradients();
    return policy_.ddp ? Placement::grad_squares(parameters) : squares(parameters, true);
  }

  void clip(const Parameters& parameters, double factor) override {
    if (policy_.ddp) {
      Placement::clip(parameters, factor);
      return;
    }
    for (const Parameter& parameter : parameters) {
      reducer_.scale().add_clip(parameter, factor);
    }
  }

  bool begin_update(const Parameters& parameters, const std::string& settings) override {
    require_gradients();
    group().agree_on("the optimizer's step", settings + describe_local_changes(parameters),
                     caller());
    reshard_all();
    if (!policy_.mixed()) {
      return true;
    }
    const bool overflowed = !std::isfinite(squares(parameters, false).value());
    reducer_.scale().report(overflowed);
    return !overflowed;
  }

  /// Stages 1 and 2 end with an all-gather of the updated chunks. It takes the first layers first,
  /// so with overlap the next forward pass starts while the later ones are still on their way.
  void end_update(const Parameters& parameters) override {
    std::unordered_set<const Flat*> updated;
    for (const Parameter& parameter : parameters) {
      Home& home = home_of(parameter);
      home.version = Access::values(parameter).version.value();
      updated.insert(home.flat->gradients ? home.flat : nullptr);
    }
    for (auto bucket = reducer_.buckets().rbegin(); bucket != reducer_.buckets().rend(); ++bucket) {
      all_gather_weights(bucket->units, bucket->name, &updated);
    }
  }

  void set_weights(const std::function<void()>& write) override {
    reshard_all();
    write();
    for (const Unit& unit : units_) {
      for (const Flat& flat : unit.flats()) {
        flat.weights.copy_from_master();
      }
    }
    all_gather_all_weights();
  }

  void gather() override {
    if (!std::exchange(root_gathered_, true)) {
      units_.front().unshard();
    }
  }

  void assemble(const Parameter& parameter, Range range, void* out) override {
    const Home& home = home_of(parameter);
    const std::size_t first = home.flat->segments()[home.segment].range.begin;
    home.unit->wait();
    home.flat->weights.full_precision().all_gather(
        group(), {first + range.begin, first + range.end}, out, "a copy of " + parameter.name());
  }

  /// Counts the whole model, whichever of its parameters the optimizer has.
  void count(const Parameters& parameters, MemoryBytes& total) const override {
    if (policy_.ddp) {
      Placement::count(parameters, total);
      return;
    }
    for (const Unit& unit : units_) {
      unit.count(total);
    }
  }

  void sum_across(std::span<std::int64_t> values) override {
    group().all_reduce_control(values, Op::sum, "the optimizer's sums", caller());
  }
  void max_across(std::span<std::int64_t> values) override {
    group().all_reduce_control(values, Op::max, "the optimizer's maxima", caller());
  }
  std::shared_ptr<Disk> disk() const override { return disk_; }
  LossScale* loss_scale() override {
    return policy_.mixed() ? &reducer_.scale().loss_scale() : nullptr;
  }

 private:
  /// Where a parameter is.
  struct Home {
    Unit* unit;
    Flat* flat;
    std::size_t segment;
    std::size_t granule;        ///< The multiple at which all its optimizers allow a cut.
    std::uint64_t version = 0;  ///< When it was last known to be the same on all ranks.
  };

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

  Home& home_of(const Parameter& parameter) { return homes_.at(&state_of(parameter)); }

  bool has_gradient(const Parameter& parameter) {
    const Home& home = home_of(parameter);
    return !parameter.frozen() && home.flat->gradients &&
           home.flat->gradients->states()[home.segment].used;
  }

  void require_gradients() {
    if (!policy_.ddp) {
      sync_grads();
    } else if (phase() == Phase::accumulating) {
      fail("the gradients are not averaged yet. Call sync_grads() after backward");
    }
  }

  /// The sum over all ranks of the squares of these parameters' mean gradients.
  ExactSum squares(const Parameters& parameters, bool clipped) {
    Parameters used = parameters;
    std::erase_if(used, [&](const Parameter& parameter) { return !has_gradient(parameter); });
    const auto clip_of = [&](const Parameter& parameter) {
      return clipped ? reducer_.scale().clip(parameter) : 1;
    };
    if (used.size() == reducer_.used() &&
        std::all_of(used.begin(), used.end(), [&](const auto& one) { return clip_of(one) == 1; })) {
      return reducer_.squares();
    }
    ExactSum sum;
    for (const Parameter& parameter : used) {
      const Home& home = home_of(parameter);
      home.flat->gradients->measure(home.segment, clip_of(parameter), sum);
    }
    group().all_reduce_control(sum.words(), Op::sum, "the gradients' norm", caller());
    return sum;
  }

  /// What the user may have done on this rank alone, a line to each: zeroed a gradient or, at stage
  /// 0, written to a weight or a gradient.
  std::string describe_local_changes(const Parameters& parameters) {
    std::string lines;
    const auto describe_write = [&](const Tensor& tensor, std::uint64_t since) {
      if (tensor.defined() && Access::values(tensor).version.value() > since) {
        const std::size_t bytes = tensor.numel() * size_of(tensor.dtype());
        lines +=
            concat(Access::values(tensor).name, " was overwritten with values of hash ",
                   hash_text({reinterpret_cast<const char*>(Access::bytes(tensor)), bytes}), '\n');
      }
    };
    for (const Parameter& parameter : parameters) {
      lines += has_gradient(parameter) ? "" : parameter.name() + " has no gradient\n";
      if (!Access::values(parameter).sharded) {
        describe_write(parameter, home_of(parameter).version);
        describe_write(parameter.grad(), 0);
      }
    }
    return lines;
  }

  void align_cuts(Unit& unit, Flat& flat) {
    std::vector<Range> chunks =
        aligned_chunks(flat.weights.layout(),
                       [&](const Parameter& parameter) { return home_of(parameter).granule; });
    if (chunks == flat.weights.layout().chunks) {
      return;
    }
    if (phase() != Phase::zeroed) {
      fail("this optimizer needs the shards of ", unit.name(), " cut elsewhere, but they hold ",
           "gradients. Construct it after sharding and before backward, or after zero_grad()");
    }
    reshard_all();
    reducer_.drop_gradients(flat);
    flat.weights.move_cuts(std::move(chunks), group(), "the new shards of " + unit.name());
    reducer_.follow_freezing();
  }

  void reshard_all() {
    root_gathered_ = false;
    for (Unit& unit : units_) {
      unit.force_reshard();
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
  bool root_gathered_ = false;
};

}  // namespace lockstep::detail
