#pragma once

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/dist/detail/sharded_placement.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void ShardedPlacement::zero_grad(const Parameter& parameter) {
  if (!parts_.holds(parameter)) {
    reducer_.zero(nullptr, 0);
    return;
  }
  const Home& home = weights_.home_of(parameter);
  reducer_.zero(home.flat->gradients.get(), home.segment);
}

LOCKSTEP_INLINE bool ShardedPlacement::admit(const Parameters& parameters, const Granule& granule) {
  bool coarser = false;
  for (const Parameter& parameter : held(parameters)) {
    std::size_t& known = weights_.home_of(parameter).granule;
    coarser = std::exchange(known, std::lcm(known, granule(parameter.shape()))) != known || coarser;
  }
  for (Unit& unit : weights_.units()) {
    for (Flat& flat : unit.flats()) {
      if (coarser && unit.policy().shards_optimizer()) {
        align_shards(unit, flat);
      }
    }
  }
  return !policy_.ddp;
}

LOCKSTEP_INLINE Piece ShardedPlacement::piece(const Parameter& parameter) {
  if (policy_.ddp) {
    return Placement::piece(parameter);
  }
  if (!parts_.holds(parameter)) {
    Piece piece;
    piece.weights.dtype = parameter.dtype();
    piece.counted = false;
    piece.absent = true;
    piece.stepped_elsewhere = with_gradient_.contains(&state_of(parameter));
    return piece;
  }
  const Home& home = weights_.home_of(parameter);
  Piece piece = home.flat->weights.piece(home.flat->segments()[home.segment]);
  piece.counted = parts_.counts(parameter) && MeshGroups::rank_in(groups_.replicas) == 0 &&
                  MeshGroups::rank_in(groups_.teams) == 0;
  if (has_gradient(parameter)) {
    home.flat->gradients->attach(home.segment, piece);
  }
  return piece;
}

LOCKSTEP_INLINE ExactSum ShardedPlacement::grad_squares(const Parameters& parameters) {
  require_gradients();
  return policy_.ddp ? Placement::grad_squares(parameters) : squares(parameters, true);
}

LOCKSTEP_INLINE void ShardedPlacement::clip(const Parameters& parameters, double factor) {
  if (policy_.ddp) {
    Placement::clip(parameters, factor);
    return;
  }
  for (const Parameter& parameter : parameters) {
    reducer_.scale().add_clip(parameter, factor);
  }
}

LOCKSTEP_INLINE bool ShardedPlacement::begin_update(const Parameters& parameters,
                                                    const std::string& settings) {
  require_gradients();
  groups_.all_data().agree_on("the optimizer's step",
                              settings + describe_local_changes(held(parameters)), caller());
  if (groups_.divides_model()) {
    groups_.all->agree_on("the optimizer's step", settings, caller());
    find_gradients(parameters);
  }
  weights_.reshard_all();
  if (!policy_.mixed()) {
    return true;
  }
  const bool overflowed = !std::isfinite(squares(parameters, false).value());
  reducer_.scale().report(overflowed);
  return !overflowed;
}

LOCKSTEP_INLINE void ShardedPlacement::end_update(const Parameters& parameters) {
  PointerSet updated;
  for (const Parameter& parameter : held(parameters)) {
    Home& home = weights_.home_of(parameter);
    home.version = Access::values(parameter).version.value();
    updated.insert(home.flat->gradients ? home.flat : nullptr);
  }
  for (std::size_t index = reducer_.buckets().size(); index > 0; --index) {
    const Reducer::Bucket& bucket = reducer_.buckets()[index - 1];
    weights_.all_gather_weights(bucket.units, bucket.name, &updated);
  }
  for (const Parameter& parameter : parameters) {
    if (with_gradient_.contains(&state_of(parameter))) {
      weights_.lend(parameter, /*in_windows=*/false);
    }
  }
}

LOCKSTEP_INLINE void ShardedPlacement::set_weights(const std::function<void()>& write) {
  weights_.reshard_all();
  write();
  weights_.refresh_from_master();
}

LOCKSTEP_INLINE bool ShardedPlacement::assign(const Parameter& parameter, const Tensor& values) {
  if (LocalSteps* local = local_steps(); local != nullptr && local->between_outer_steps()) {
    fail("cannot assign to ", parameter.name(), " while DiLoCo's islands have their own copies. ",
         "Call the optimizer's finish() first");
  }
  if (!policy_.shards_optimizer() && !policy_.mixed() && !groups_.divides_model() &&
      !weights_.home_of(parameter).unit->served()) {
    return false;
  }
  if (buffer_queue().in_step) {
    fail("cannot assign to the sharded parameter ", parameter.name(), " inside accumulate. ",
         "Assign to it between steps");
  }
  if (parameter.frozen()) {  // A checkpoint leaves out the frozen base of adapters.
    fail("cannot assign to the sharded parameter ", parameter.name(), ", which is frozen. ",
         "Assign to it before add_adapters and before sharding");
  }
  const Tensor whole = values.copy(parameter.dtype());
  const std::byte* const bytes = Access::bytes(whole);
  const std::size_t width = size_of(whole.dtype());
  const auto hash = hash_text({reinterpret_cast<const char*>(bytes), whole.numel() * width});
  groups_.all->agree_on("the values assigned to a parameter",
                        concat(parameter.name(), " gets values of hash ", hash, '\n'), caller());
  Access::values(parameter).version.bump();
  const bool gathered = weights_.root_gathered();
  set_weights([&] {
    if (const Piece mine = piece(parameter); !mine.range.empty()) {
      mine.weights.write(bytes + mine.range.begin * width, mine.range.size());
    }
  });
  if (gathered) {
    gather();
  }
  return true;
}

LOCKSTEP_INLINE void ShardedPlacement::assemble(const Parameter& parameter, Range range,
                                                void* out) {
  state_.assemble(parameter, range, out);
}

LOCKSTEP_INLINE bool ShardedPlacement::forms_gradient(const Parameter& parameter) const {
  parts_.require_on_this_stage(parameter);
  return parts_.holds(parameter);
}

LOCKSTEP_INLINE void ShardedPlacement::count(const Parameters& parameters,
                                             MemoryBytes& total) const {
  if (const IslandHooks* islands = state_.islands()) {
    islands->count(total);
  }
  if (policy_.ddp) {
    Placement::count(parameters, total);
    return;
  }
  for (const Unit& unit : weights_.units()) {
    unit.count(total);
  }
  for (const Parameter& parameter : parts_.parameters()) {
    if (parts_.borrows(parameter)) {
      Access::values(parameter).storage->count(total);
    }
  }
}

LOCKSTEP_INLINE void ShardedPlacement::sum_across(std::span<std::int64_t> values) {
  groups_.shards->all_reduce_control(values, Op::sum, "the optimizer's sums", caller());
}

LOCKSTEP_INLINE void ShardedPlacement::max_across(std::span<std::int64_t> values) {
  groups_.shards->all_reduce_control(values, Op::max, "the optimizer's maxima", caller());
}

LOCKSTEP_INLINE LossScale* ShardedPlacement::loss_scale() {
  return policy_.mixed() ? &reducer_.scale().loss_scale() : nullptr;
}

LOCKSTEP_INLINE ShardedPlacement::Parameters ShardedPlacement::held(Parameters parameters) const {
  std::erase_if(parameters, [&](const Parameter& one) { return !parts_.holds(one); });
  return parameters;
}

LOCKSTEP_INLINE void ShardedPlacement::find_gradients(const Parameters& parameters) {
  std::vector<std::int64_t> found;
  found.reserve(parameters.size());
  for (const Parameter& parameter : parameters) {
    found.push_back(has_gradient(parameter) ? 1 : 0);
  }
  groups_.all_reduce_over_model(found, Op::max, "which parameters have gradients", caller());
  with_gradient_.clear();
  for (std::size_t index = 0; index < found.size(); ++index) {
    with_gradient_.insert(found[index] != 0 ? &state_of(parameters[index]) : nullptr);
  }
}

LOCKSTEP_INLINE bool ShardedPlacement::has_gradient(const Parameter& parameter) {
  if (!parts_.holds(parameter)) {
    return false;
  }
  const Home& home = weights_.home_of(parameter);
  return !parameter.frozen() && home.flat->gradients &&
         home.flat->gradients->states()[home.segment].used;
}

LOCKSTEP_INLINE void ShardedPlacement::require_gradients() {
  if (!policy_.ddp) {
    state_.sync_grads();
  } else if (state_.phase() == Phase::accumulating) {
    fail("the gradients are not averaged yet. Call sync_grads() after backward");
  }
}

LOCKSTEP_INLINE ExactSum ShardedPlacement::squares(const Parameters& parameters, bool clipped) {
  ExactSum sum = squares_held(parameters, clipped);
  groups_.all_reduce_over_model(sum.words(), Op::sum, "the gradients' norm", caller());
  return sum;
}

LOCKSTEP_INLINE ExactSum ShardedPlacement::squares_held(const Parameters& parameters,
                                                        bool clipped) {
  Parameters used = parameters;
  std::erase_if(used, [&](const Parameter& parameter) {
    return !has_gradient(parameter) || !parts_.counts(parameter);
  });
  const auto clip_of = [&](const Parameter& parameter) {
    return clipped ? reducer_.scale().clip(parameter) : 1;
  };
  if (used.size() == reducer_.used() &&
      !any_where(used, [&](const auto& one) { return clip_of(one) != 1; })) {
    return reducer_.squares();
  }
  ExactSum sum;
  for (const Parameter& parameter : used) {
    const Home& home = weights_.home_of(parameter);
    home.flat->gradients->add_norm_squares(home.segment, clip_of(parameter), sum);
  }
  state_.group().all_reduce_control(sum.words(), Op::sum, "the gradients' norm", caller());
  return sum;
}

LOCKSTEP_INLINE std::string ShardedPlacement::describe_local_changes(const Parameters& parameters) {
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
      describe_write(parameter, weights_.home_of(parameter).version);
      describe_write(parameter.grad(), 0);
    }
  }
  return lines;
}

LOCKSTEP_INLINE void ShardedPlacement::align_shards(Unit& unit, Flat& flat) {
  std::vector<Range> chunks = aligned_chunks(
      flat.weights.layout(),
      [&](const Parameter& parameter) { return weights_.home_of(parameter).granule; });
  if (chunks == flat.weights.layout().chunks) {
    return;
  }
  if (state_.phase() != Phase::zeroed) {
    fail("this optimizer needs the shards of ", unit.name(), " cut elsewhere, but they hold ",
         "gradients. Construct it after sharding and before backward, or after zero_grad()");
  }
  weights_.reshard_all();
  reducer_.drop_gradients(flat);
  flat.weights.redistribute(std::move(chunks), *groups_.shards, "the new shards of " + unit.name());
  reducer_.update_trainable();
}

}  // namespace lockstep::detail
