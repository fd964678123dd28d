#pragma once

// One rank's side of data-parallel training at any stage. The engine takes over a model's
// parameters, and connects their units to the model's calls, to backward and to an optimizer.

#include <cmath>
#include <cstddef>
#include <functional>
#include <memory>
#include <numeric>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "lockstep/dist/conductor.hpp"
#include "lockstep/dist/startup.hpp"

namespace lockstep::detail {

class Engine final : public Owner, public Observer, public Placement {
 public:
  /// Use `take_over`.
  Engine(const std::vector<UnitSpec>& specs, Group& group, Policy policy, const Granule& granule)
      : policy_(std::move(policy)),
        disk_(policy_.offloads() ? std::make_shared<Disk>(policy_.options.offload) : nullptr),
        channel_(group, policy_.overlaps(group.remote())),
        units_(make_units(specs, granule)),
        reducer_(units_, policy_, channel_),
        conductor_(units_, reducer_, policy_, channel_) {
    Startup startup(group, policy_);
    for (Unit& unit : units_) {
      for (const FlatWeights& flat : unit.weights()) {
        startup.adopt(flat);
        for (std::size_t index = 0; index < flat.layout().segments.size(); ++index) {
          homes_[&state_of(flat.layout().segments[index].parameter)] = {
              &flat, flat.layout().frozen ? nullptr : unit.gradients(), index};
        }
      }
    }
    spread_all();
  }

  Group& group() const { return channel_.group(); }
  const Policy& policy() const { return policy_; }
  Channel& channel() { return channel_; }

  // The rounds of `accumulate` and `evaluate`.

  void open_gradients(double total_weight) {
    conductor_.clear_tape();
    reducer_.open(total_weight, loss_scale_.scale);
  }

  /// `round` is unset if there is no backward.
  void follow_round(const std::optional<Round>& round) {
    conductor_.follow(round);
    conductor_.abandon();
  }

  void run_round(const std::optional<Round>& round, bool any_idle,
                 const std::function<void()>& forward, const std::function<void()>& backward) {
    const Override leading(channel_.leading(), any_idle);
    {
      const CallBracket root(hooks_.front());
      forward();
    }
    const Override planned(planned_, round);
    backward();
    if (planned_ && begin_backward({})) {  // The loss depended on none of the parameters.
      end_backward();
    }
    conductor_.abandon();
    channel_.give({Cue::Kind::done});
  }

  /// Makes the gradients final, after whatever rounds there have been since they were zeroed.
  void finish_gradients() {
    if (reducer_.is_final()) {
      return;
    }
    if (!reducer_.is_open() || reducer_.postponed()) {
      conductor_.rewind({0, 0});
      begin_round({group().size(), true});
      conductor_.reach(0);
    }
    channel_.finish_posted();
    reducer_.close();
    conductor_.clear_tape();
  }

  // As the observer of backward passes. Outside `accumulate`, each is a round of all the ranks.

  bool begin_backward(std::span<const std::size_t> all) override {
    const Range numbers = all.empty() ? Range{0, never} : Range{all.front(), all.back() + 1};
    if (!conductor_.rewind(numbers) && !planned_) {
      return false;
    }
    begin_round(std::exchange(planned_, {}).value_or(Round{group().size(), false}));
    return true;
  }
  void reach(std::size_t number) override { conductor_.reach(number + 1); }
  void end_backward() override { conductor_.reach(0); }

  // As the owner of the parameters.

  void zero_grad(const Parameter& parameter) override {
    if (const Home& home = home_of(parameter); home.gradients != nullptr) {
      reducer_.zero(*home.gradients, home.segment);
    }
  }

  void require_whole_gradients() const override {
    if (policy_.shards_optimizer() || policy_.mixed()) {
      fail("these parameters belong to a sharded optimizer, so no other can step them");
    }
    if (reducer_.is_open()) {
      fail("the gradients are not averaged yet. Call sync_grads() after backward");
    }
  }

  void before_plain_step(const std::string& settings) override {
    group().agree_on("the optimizer's settings", settings, caller());
  }

  // As the place where an optimizer finds weights and gradients.

  void admit(const Parameter& parameter) override { home_of(parameter); }

  Piece piece(const Parameter& parameter) override {
    const Home& home = home_of(parameter);
    Piece piece = home.weights->piece(home.weights->layout().segments[home.segment]);
    if (home.gradients != nullptr) {
      home.gradients->attach(home.segment, piece);
      piece.clip_factor = reducer_.clip_factor();
    }
    return piece;
  }

  double grad_norm() override {
    finish_gradients();
    return reducer_.norm() * reducer_.clip_factor();
  }
  void clip(double factor) override { reducer_.clip(factor); }

  bool begin_step(const std::string& settings) override {
    finish_gradients();
    before_plain_step(settings);
    invalidate();
    if (!policy_.mixed()) {
      return true;
    }
    const bool overflowed = !std::isfinite(reducer_.norm());  // The same on every rank.
    loss_scale_.update(overflowed);
    return !overflowed;
  }

  /// With overlap, the next forward pass starts while the later layers are still on their way.
  void end_step() override {
    for (auto bucket = reducer_.buckets().rbegin(); bucket != reducer_.buckets().rend(); ++bucket) {
      spread(bucket->units, bucket->name, false);
    }
  }

  void set_weights(const std::function<void()>& write) override {
    invalidate();
    write();
    for (const Unit& unit : units_) {
      for (const FlatWeights& flat : unit.weights()) {
        flat.copy_from_master();
      }
    }
    spread_all();
  }

  void gather() override {
    if (!std::exchange(root_gathered_, true)) {
      units_.front().acquire();
    }
  }

  void assemble(const Parameter& parameter, Range range, void* out) override {
    const Home& home = home_of(parameter);
    const Piece mine = piece(parameter);
    const Range part = overlap(mine.range, range);
    std::byte* place =
        static_cast<std::byte*>(out) + (part.begin - range.begin) * size_of(policy_.compute);
    if (!part.empty()) {
      (mine.weights + (part.begin - mine.range.begin)).read(place, part.size());
    }
    if (!mine.replicated) {
      const Layout& layout = home.weights->layout();
      std::vector<Range> bounds;
      for (const Range chunk : layout.chunks) {
        bounds.push_back(within(within(chunk, layout.segments[home.segment].range), range));
      }
      group().all_gather(std::array{Group::Gathered{place, out, bounds}}, policy_.compute,
                         "a copy of " + parameter.name(), caller());
    }
  }

  void count(MemoryBytes& total) const override {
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
  LossScale* loss_scale() override { return policy_.mixed() ? &loss_scale_ : nullptr; }

 private:
  struct Home {
    const FlatWeights* weights;
    FlatGradients* gradients;
    std::size_t segment;
  };

  class Hook final : public CallHook {
   public:
    Hook(Conductor& conductor, std::size_t unit) : conductor_(conductor), unit_(unit) {}
    void enter() override { conductor_.enter(unit_); }
    void leave() noexcept override { conductor_.leave(unit_); }

   private:
    Conductor& conductor_;
    std::size_t unit_;
  };

  Units make_units(const std::vector<UnitSpec>& specs, const Granule& granule) {
    Units units;
    Sharder sharder(group().size(), granule);
    for (const UnitSpec& spec : specs) {
      const std::size_t number = units.size();
      units.emplace_back(spec.name, number, sharder.lay_out(spec), policy_, channel_, disk_);
      hooks_.push_back(std::make_shared<Hook>(conductor_, number));
      if (spec.module != nullptr) {
        ModuleAccess::hook(*spec.module) = hooks_.back();
      }
    }
    return units;
  }

  const Home& home_of(const Parameter& parameter) const {
    const auto found = homes_.find(&state_of(parameter));
    if (found == homes_.end()) {
      fail("parameter ", parameter.name(), " is not one of those that this optimizer shards");
    }
    return found->second;
  }

  void begin_round(Round round) {
    if (!reducer_.is_open()) {
      reducer_.open(static_cast<double>(group().size()), loss_scale_.scale);
    }
    conductor_.begin_round(round);
  }

  void invalidate() {
    root_gathered_ = false;
    for (Unit& unit : units_) {
      unit.invalidate();
    }
  }

  /// Stages 1 and 2 end a step by giving every rank the chunks that the others have updated.
  void spread(const std::vector<std::size_t>& units, const std::string& name, bool frozen_too) {
    if (!policy_.shards_optimizer() || policy_.shards_parameters()) {
      return;
    }
    std::vector<Group::Gathered> parts;
    for (const std::size_t unit : units) {
      for (const FlatWeights& flat : units_[unit].weights()) {
        if (frozen_too || !flat.layout().frozen) {
          parts.push_back(flat.updated_chunks());
        }
      }
    }
    const auto arrival = std::make_shared<Request>(
        channel_.start([parts, name, type = policy_.weight_type()](Group& group, Where where) {
          group.all_gather(parts, type, "the new weights of " + name, where);
        }));
    for (const std::size_t unit : units) {
      units_[unit].expect(arrival);
    }
  }

  void spread_all() {
    std::vector<std::size_t> all(units_.size());
    std::iota(all.begin(), all.end(), 0);
    spread(all, "the model", true);
  }

  Policy policy_;
  std::shared_ptr<Disk> disk_;
  Channel channel_;
  std::vector<std::shared_ptr<CallHook>> hooks_;
  Units units_;
  Reducer reducer_;
  Conductor conductor_;
  std::unordered_map<const ParameterState*, Home> homes_;
  LossScale loss_scale_;
  std::optional<Round> planned_;  // Set by `run_round` until its backward begins.
  bool root_gathered_ = false;
};

}  // namespace lockstep::detail
