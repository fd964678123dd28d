#pragma once

#include <array>
#include <cstdint>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/registry.hpp"
#include "lockstep/dist/detail/setup.hpp"
#include "lockstep/dist/islands/gradient_islands.hpp"

namespace lockstep::detail {

/// Marks parameters as belonging to this rank's thread. The destructor removes the marks, unless
/// `keep` was called.
class Claim {
 public:
  Claim() = default;
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  // NOLINTNEXTLINE(bugprone-exception-escape): only undefined tensors throw, and it holds none.
  ~Claim() {
    for (const Parameter& parameter : claimed_) {
      const std::lock_guard lock(state_of(parameter).mutex);
      state_of(parameter).rank_thread = {};
    }
  }

  /// Throws on every rank if two of them have the same parameter. Every rank must call it.
  void take(const LightVector<UnitSpec>& specs, Group& group) {
    std::array<std::int64_t, 1> shared{0};
    for (const UnitSpec& spec : specs) {
      for (const Parameter& parameter : spec.parameters) {
        shared[0] += take(parameter) ? 0 : 1;
      }
    }
    group.all_reduce_control(shared, Op::max, "sharding a model", caller());
    if (shared[0] != 0) {
      fail(
          "several ranks are sharding the same parameters, as when a model is built before "
          "launch. ",
          "Each rank needs its own: build the model inside the function that launch runs");
    }
  }

  void keep() { claimed_.clear(); }

 private:
  /// Returns false if another thread has it.
  bool take(const Parameter& parameter) {
    ParameterState& state = state_of(parameter);
    const std::lock_guard lock(state.mutex);
    if (state.rank_thread == std::this_thread::get_id()) {
      fail(
          "parameter ", parameter.name(),
          " is already sharded, by DDP, shard or a ZeRO optimizer. ",
          "Use one or the other, or destroy the first and its optimizers before making the second");
    }
    if (state.rank_thread != std::thread::id()) {
      return false;
    }
    state.rank_thread = std::this_thread::get_id();
    claimed_.push_back(parameter);
    return true;
  }

  std::vector<Parameter> claimed_;
};

/// The parameters and buffers, one to a line, for ranks to compare.
inline std::string describe_members(const LightVector<UnitSpec>& specs) {
  const auto describe_member = [](const std::string& name, const Tensor& tensor) {
    return concat(name, ": ", describe(tensor.shape()), ' ', name_of(tensor.dtype()));
  };
  std::string lines;
  for (const UnitSpec& spec : specs) {
    for (const Parameter& parameter : spec.parameters) {
      lines += describe_member(parameter.name(), parameter);
      lines +=
          packing_of(parameter).packed() ? concat(" as ", name_of(packing_of(parameter).type)) : "";
      lines += concat(parameter.frozen() ? ", frozen, in " : ", in ", spec.name, '\n');
    }
  }
  if (const Module* model = specs.front().module) {
    for (const auto& [name, buffer] : model->named_buffers()) {
      lines += concat("buffer ", describe_member(name, buffer), '\n');
    }
  }
  return lines;
}

/// Gives this rank rank 0's seed and counters for dropout.
inline void share_random_state(Group& group) {
  RandomState& random = context().random;
  std::array<std::int64_t, 3> words{};
  if (group.rank() == 0) {
    words = {static_cast<std::int64_t>(random.seed), static_cast<std::int64_t>(random.step),
             static_cast<std::int64_t>(random.site)};
  }
  group.all_reduce_control(words, Op::sum, "rank 0's seed", caller());
  random.seed = static_cast<std::uint64_t>(words[0]);
  random.step = static_cast<std::uint64_t>(words[1]);
  random.site = static_cast<std::uint64_t>(words[2]);
}

LOCKSTEP_INLINE std::size_t any_cut(const Shape& /*shape*/) {
  return 1;
}

inline void check_expert_ranks(std::size_t ranks, const MeshGroups& groups, const Policy& policy) {
  if (groups.data->size() % ranks != 0) {
    fail("the experts are divided among ", ranks, " ranks, which must divide the ",
         groups.data->size(), " data-parallel ranks");
  }
  if (ranks > 1 && (policy.ddp || policy.options.islands != 0 || groups.replicas != nullptr)) {
    fail("experts that are divided among ranks cannot go with DDP, islands or a shard size");
  }
}

LOCKSTEP_INLINE std::shared_ptr<ShardedPlacement> shard_units(const LightVector<UnitSpec>& specs,
                                                              MeshGroups groups, Policy policy,
                                                              const Granule& granule) {
  Group& group = *groups.all;
  if (!policy.shards_optimizer()) {  // With nothing to shard, every rank is a replica already.
    groups.shards = groups.data;
    groups.replicas = nullptr;
  }
  if (ShardOptions& options = policy.options; options.no_sync) {
    if (options.islands != 0) {
      fail("no_sync makes one island for each rank, so give either it or islands");
    }
    options.islands.value = groups.data->size();
    options.islands.make = options.no_sync.make;
  }
  policy.compute = common_dtype(specs);
  policy.validate();
  const std::size_t expert_ranks = divided_experts(specs).ranks;
  check_expert_ranks(expert_ranks, groups, policy);
  Claim claim;
  claim.take(specs, group);
  group.agree_on("the model", dry_run() ? "" : describe_members(specs), caller());
  group.agree_on("the sharding options",
                 policy.describe() + concat("overlap = ", policy.overlaps(group.remote()),
                                            "\nexpert ranks = ", expert_ranks),
                 caller());
  share_random_state(group);
  if (policy.options.islands != 0) {
    groups.form_teams(policy.options.islands);
  }

  std::shared_ptr<ShardedPlacement> model = Registry::of(group).add(specs, groups, policy, granule);
  for (const UnitSpec& spec : specs) {
    for (const Parameter& parameter : spec.parameters) {
      state_of(parameter).owner = model;
    }
  }
  graph().observers.push_back(std::shared_ptr<Observer>(model, &model->shard_state()->scheduler()));
  claim.keep();
  return model;
}

}  // namespace lockstep::detail
