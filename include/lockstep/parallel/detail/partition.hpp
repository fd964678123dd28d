#pragma once

// Which ranks hold each parameter: a pipeline stage and, for a slice, a tensor rank. Every rank
// builds the whole model, which takes no memory, and works out the same answer.

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <limits>
#include <numeric>
#include <optional>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lockstep/core/light/vector.hpp"
#include "lockstep/dist/detail/unit_spec.hpp"
#include "lockstep/nn/chain.hpp"
#include "lockstep/nn/layers.hpp"

namespace lockstep::detail {

/// Cuts `costs` into `count` runs, none empty, so that the largest sum is as small as it can be.
/// Among such cuts it prefers the even ones.
inline std::vector<Range> balanced_runs(const std::vector<double>& costs, std::size_t count) {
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

/// A rank's place in the model, whichever samples it reads.
struct ModelRank {
  std::size_t stage = 0;
  std::size_t tensor = 0;
};

struct Holder {
  /// Those that use the parameter, in order. The first holds it, and any others borrow it.
  std::vector<std::size_t> stages;
  std::optional<std::size_t> tensor{};  ///< Unset if every tensor rank has it.

  bool used_by(ModelRank rank) const {
    return tensor.value_or(rank.tensor) == rank.tensor &&
           std::find(stages.begin(), stages.end(), rank.stage) != stages.end();
  }
  bool held_by(ModelRank rank) const { return used_by(rank) && rank.stage == stages.front(); }
  bool borrowed_by(ModelRank rank) const { return used_by(rank) && !held_by(rank); }
  /// True for one place only, so that a norm or a checkpoint has the parameter once.
  bool counted_by(ModelRank rank) const {
    return held_by(rank) && tensor.value_or(0) == rank.tensor;
  }
};

class Partition {
 public:
  /// `costs` has one for each link of the model, or is empty.
  Partition(const LightVector<UnitSpec>& specs, std::size_t stages, std::size_t tensor_ranks,
            const std::vector<double>& costs = {}) {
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

  const std::vector<Parameter>& parameters() const { return parameters_; }
  const Holder& holder(const Parameter& parameter) const {
    return holders_.at(&state_of(parameter));
  }
  /// By stage. Empty unless there are several.
  const std::vector<Range>& links() const { return links_; }
  /// By stage: its cost, as a share of that of the whole model on one rank.
  const std::vector<double>& shares() const { return shares_; }
  const std::vector<Parameter>& tied_head() const { return tied_head_; }
  /// The modules that have buffers, and the stage that runs each.
  const std::vector<std::pair<Module*, std::size_t>>& buffered() const { return buffered_; }

 private:
  void cut(Module* model, std::size_t stages, std::vector<double> costs) {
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
      fail("layer_costs must have a finite cost of at least 0 for each of the model's ",
           links.size(), " layers");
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

  void place(Module& layer, std::size_t stage) {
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

  std::vector<Parameter> parameters_;
  std::unordered_map<const ParameterState*, Holder> holders_;
  std::vector<Range> links_;
  std::vector<double> shares_;
  std::vector<Parameter> tied_head_;
  std::vector<std::pair<Module*, std::size_t>> buffered_;
};

}  // namespace lockstep::detail
