#pragma once

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <string>
#include <unordered_set>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/chain.hpp"
#include "lockstep/nn/layers.hpp"
#include "lockstep/parallel/detail/partition.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::vector<Range> balanced_runs(const std::vector<double>& costs,
                                                 std::size_t count) {
  using Score = std::pair<double, double>;  // The largest run, and the sum of the squares.
  const Score none{std::numeric_limits<double>::infinity(), 0};
  std::vector<Score> best(costs.size() + 1, none);  // `best[n]` is for the first n items.
  best[0] = {0, 0};
  std::vector<std::vector<std::size_t>> starts(count, std::vector<std::size_t>(best.size()));
  for (std::vector<std::size_t>& start : starts) {
    std::vector<Score> next(best.size(), none);
    for (std::size_t end = 1; end < best.size(); ++end) {
      double run = 0;
      for (std::size_t begin = end; begin-- > 0 && run <= next[end].first;) {
        run += costs[begin];
        const Score score{std::max(best[begin].first, run), best[begin].second + run * run};
        if (score < next[end]) {
          next[end] = score;
          start[end] = begin;
        }
      }
    }
    best = std::move(next);
  }
  std::vector<Range> runs(count);
  for (std::size_t run = count, end = costs.size(); run-- > 0; end = runs[run].begin) {
    runs[run] = {starts[run][end], end};
  }
  return runs;
}

/// A layer costs its number of weights, except that an embedding's look-up is free.
inline std::vector<double> link_costs(const Chain::Links& links) {
  std::vector<double> costs;
  costs.reserve(links.size());
  for (const LightVector<Module*>& link : links) {
    double& cost = costs.emplace_back();
    for (Module* outer : link) {
      for (const Named<Module*>& inner : named_modules(*outer)) {
        for (const Named<Parameter>& entry : ModuleAccess::own_parameters(*inner.value)) {
          const bool looks_up = dynamic_cast<const Embedding*>(inner.value) != nullptr;
          cost += entry.value.defined() && !looks_up ? static_cast<double>(entry.value.numel()) : 0;
        }
      }
    }
  }
  return costs;
}

/// See `Stage::tied_head`.
inline std::vector<Parameter> find_tied_head(const Module* head, const Chain::Links& links) {
  std::vector<Parameter> tied = head != nullptr ? head->parameters() : std::vector<Parameter>{};
  for (std::size_t link = 0; link + 1 < links.size(); ++link) {
    std::unordered_set<const ParameterState*> used;
    for (const Module* module : links[link]) {
      for (const Parameter& parameter : module->parameters()) {
        used.insert(&state_of(parameter));
      }
    }
    for (const Parameter& parameter : tied) {
      if (used.contains(&state_of(parameter)) != (link == 0)) {
        return {};
      }
    }
  }
  return tied;
}

LOCKSTEP_INLINE bool Holder::used_by(ModelRank rank) const {
  return tensor.value_or(rank.tensor) == rank.tensor &&
         std::find(stages.begin(), stages.end(), rank.stage) != stages.end();
}

LOCKSTEP_INLINE bool Holder::counted_by(ModelRank rank) const {
  return held_by(rank) && tensor.value_or(0) == rank.tensor;
}

LOCKSTEP_INLINE Partition::Partition(const LightVector<UnitSpec>& specs, std::size_t stages,
                                     std::size_t tensor_ranks, const std::vector<double>& costs) {
  if (stages > 1) {
    cut(specs.front().module, stages, costs);
  }
  for (const UnitSpec& spec : specs) {
    for (const Parameter& parameter : spec.parameters) {
      Holder& holder = holders_[&state_of(parameter)];
      if (stages == 1) {
        holder.stages = {0};
      } else if (holder.stages.empty()) {
        fail("parameter ", parameter.name(), " is in none of the model's layers, so no pipeline ",
             "stage would hold it. Move it into a layer");
      }
      if (const std::optional<SliceOf>& slice = state_of(parameter).slice) {
        holder.tensor = slice->index % tensor_ranks;
      }
      parameters_.push_back(parameter);
    }
  }
}

LOCKSTEP_INLINE const Holder& Partition::holder(const Parameter& parameter) const {
  return holders_.at(&state_of(parameter));
}

LOCKSTEP_INLINE void Partition::cut(Module* model, std::size_t stages, std::vector<double> costs) {
  auto* const chain = dynamic_cast<Chain*>(model);
  if (chain == nullptr) {
    fail("a pipeline needs a Sequential or a language model, which it can cut between layers. ",
         "A model that holds a Sequential can derive from it instead");
  }
  const Chain::Links links = chain->chain_links();
  if (links.size() < stages) {
    fail("a pipeline of ", stages, " stages needs as many layers, but the model has ",
         links.size());
  }
  const bool by_weights = costs.empty();
  costs = by_weights ? link_costs(links) : costs;
  const auto sound = [](double cost) { return cost >= 0 && std::isfinite(cost * cost); };
  if (costs.size() != links.size() || !std::all_of(costs.begin(), costs.end(), sound)) {
    fail("layer_costs must have a finite cost of at least 0 for each of the model's ", links.size(),
         " layers");
  }
  const double total = std::accumulate(costs.begin(), costs.end(), 0.0);
  tied_head_ = find_tied_head(chain->chain_head(), links);
  for (const Parameter& parameter : tied_head_) {
    // Of a tied head's three GEMMs, the first stage takes one over and repeats another.
    const double product =
        by_weights && !parameter.frozen() ? static_cast<double>(parameter.numel()) / 3 : 0;
    costs.front() += 2 * product;
    costs.back() -= product;
  }
  links_ = balanced_runs(costs, stages);
  shares_.resize(stages);
  for (std::size_t stage = 0; stage < stages; ++stage) {
    for (std::size_t link = links_[stage].begin; link < links_[stage].end; ++link) {
      shares_[stage] += total > 0 ? costs[link] / total : 1 / static_cast<double>(links.size());
      for (Module* module : links[link]) {
        place(*module, stage);
      }
    }
  }
}

LOCKSTEP_INLINE void Partition::place(Module& layer, std::size_t stage) {
  for (const Parameter& parameter : layer.parameters()) {
    std::vector<std::size_t>& stages = holders_[&state_of(parameter)].stages;
    if (stages.empty() || stages.back() != stage) {
      stages.push_back(stage);
    }
  }
  for (const Named<Module*>& inner : named_modules(layer)) {
    const auto& buffers = ModuleAccess::own_buffers(*inner.value);
    const auto known = std::find_if(buffered_.begin(), buffered_.end(),
                                    [&](const auto& one) { return one.first == inner.value; });
    if (known != buffered_.end() && known->second != stage) {
      fail("pipeline stages ", known->second, " and ", stage, " share a layer with the buffer ",
           buffers.front().name, ". Stages can share parameters, but not buffers");
    }
    if (known == buffered_.end() && !buffers.empty()) {
      buffered_.emplace_back(inner.value, stage);
    }
  }
}

}  // namespace lockstep::detail
