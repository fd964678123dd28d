#pragma once

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/plan/plan.hpp"

namespace lockstep::detail {

/// A loss that calls each layer once and gives every parameter a gradient, with no activations.
inline Tensor loss_without_activations(Module& model, std::size_t /*micro_batch*/) {
  Tensor loss = Tensor::zeros({});
  for (const UnitSpec& unit : find_units(model)) {
    if (unit.expert().ranks > 1) {  // Only tokens reach it.
      continue;
    }
    std::vector<Tensor> inputs{loss};
    inputs.insert(inputs.end(), unit.parameters.begin(), unit.parameters.end());
    const auto backward = [count = inputs.size()](const Tensor& /*gradient*/, Gradients& to) {
      for (std::size_t input = 0; input < count; ++input) {
        if (to.wanted(input)) {
          to.sink(input);
        }
      }
    };
    loss = unit.module->call([=] { return record(Tensor::zeros({}), inputs, backward); });
  }
  return loss;
}

inline void require_measured(const Footprint& given) {
  if (std::array{given.kept, given.peak} != given.measured) {
    fail(
        "plan: a Footprint's `kept` or `peak` was set by hand, but a plan runs the loss and would ",
        "ignore them. Pass what footprint returns, and add any other bytes to the plan's figures");
  }
}

LOCKSTEP_INLINE Planner::Planner(Module& model, const PlanOptions& options,
                                 MakeOptimizer make_optimizer)
    : model_(model),
      options_(completed(model, options)),
      make_optimizer_(std::move(make_optimizer)),
      stages_(static_cast<std::size_t>(options.mesh.pipeline)),
      data_(static_cast<std::size_t>(data_ranks(options.world, options.mesh))),
      tensor_(static_cast<std::size_t>(options.mesh.tensor)) {
  choose_steps();
}

LOCKSTEP_INLINE std::vector<RankPlan> Planner::ranks() {
  std::vector<RankPlan> plans(stages_ * data_ * tensor_);
  for (std::size_t tensor = 0; tensor < tensor_; ++tensor) {
    if (tensor == 0 || runs_all()) {
      plan_data_ranks(tensor);
    }
    for (std::size_t data = 0; data < data_; ++data) {
      for (std::size_t stage = 0; stage < stages_; ++stage) {
        plans[rank_of(stage, data, tensor)] = pipelines_[data][stage];
      }
    }
  }
  return plans;
}

LOCKSTEP_INLINE PlanOptions Planner::completed(const Module& model, PlanOptions options) {
  if (options.world < 1 || options.micro_batches == 0) {
    fail("plan: there are ", options.world, " ranks and ", options.micro_batches,
         " micro-batches, but there must be at least one of each");
  }
  if (model.parameters().empty()) {
    fail("plan: the model has no parameters");
  }
  require_measured(options.activations);
  if (!options.stages.empty()) {
    if (std::cmp_not_equal(options.stages.size(), options.mesh.pipeline)) {
      fail("plan: the mesh has ", options.mesh.pipeline, " pipeline stages, but `stages` has ",
           options.stages.size());
    }
    std::ranges::for_each(options.stages, require_measured);
    options.activations = options.stages.front();
  }
  if (!options.activations.loss) {
    if (options.mesh.pipeline > 1 || options.mesh.tensor > 1) {
      fail("plan: what pipeline stages and tensor ranks send depends on the loss. Set ",
           "`activations` to its footprint");
    }
    options.activations.loss = loss_without_activations;
  }
  return options;
}

LOCKSTEP_INLINE void Planner::choose_steps() {
  const std::size_t count = options_.micro_batches;
  const bool trains = options_.activations.trains;
  const bool overlaps = Policy{.options = options_.sharding}.overlaps_messages(options_.remote);
  if (islands_ != 0) {  // The rounds of different islands are not alike, so none is left out.
    steps_ = {{std::min(count, std::max(data_, islands_)), true}, {count, trains}};
    return;
  }
  const std::size_t rounds = std::min(count / data_, forwards_ahead(stages_ - 1, overlaps) + 2);
  rounds_left_out_ = count / data_ - rounds;
  steps_ = {{std::min(count, data_), true}};
  if (rounds_left_out_ > 0) {
    steps_.insert(steps_.end(), {{data_, trains}, {2 * data_, trains}});
  }
  if (rounds_left_out_ == 0 || rounds * data_ + count % data_ != 2 * data_) {
    steps_.push_back({rounds * data_ + count % data_, trains});
  }
}

LOCKSTEP_INLINE std::size_t Planner::rank_of(std::size_t stage, std::size_t data,
                                             std::size_t tensor) const {
  return (stage * data_ + data) * tensor_ + tensor;
}

LOCKSTEP_INLINE void Planner::plan_data_ranks(std::size_t tensor) {
  commands_.assign(stages_, {});
  owned_.assign(data_, 0);
  pipelines_ = {plan_pipeline(0, tensor)};
  const std::vector<std::size_t> twins = choose_twins();
  for (std::size_t data = 1; data < data_; ++data) {
    if (twins[data] == data && data % team_size_ == 0) {
      commands_.assign(stages_, {});
    }
    pipelines_.push_back(twins[data] == data ? plan_pipeline(data, tensor)
                                             : pipelines_[twins[data]]);
  }
}

LOCKSTEP_INLINE std::vector<std::size_t> Planner::choose_twins() const {
  std::vector<std::size_t> twins = all_ranks(data_);
  if (islands_ != 0 &&
      !runs_all()) {  // The first team has the most islands, and its first rank the most work.
    std::ranges::transform(twins, twins.begin(), [&](std::size_t data) {
      return team_size_ <= options_.most_ranks ? data % team_size_ : 0;
    });
    return twins;
  }
  for (int likeness = 2; !runs_all() && likeness >= 0; --likeness) {
    std::map<std::pair<std::size_t, std::size_t>, std::size_t> firsts;
    for (std::size_t data = 0; data < data_; ++data) {
      const std::size_t turns = chunk_at(options_.micro_batches, data_, data).size();
      const std::pair kind{likeness > 0 ? turns : std::min<std::size_t>(turns, 1),
                           likeness > 1 ? owned_[data] : 0};
      twins[data] = firsts.try_emplace(kind, data).first->second;
    }
    if (firsts.size() <= options_.most_ranks) {
      break;
    }
  }
  return twins;
}

LOCKSTEP_INLINE std::vector<RankPlan> Planner::plan_pipeline(std::size_t data, std::size_t tensor) {
  std::vector<RankPlan> plans(stages_);
  Messages messages;
  Turns turns(stages_);
  turns.run([&](std::size_t stage) {
    DryRank rank(model_, options_, make_optimizer_,
                 {.rank = rank_of(stage, data, tensor),
                  .size = stages_ * data_ * tensor_,
                  .remote = options_.remote,
                  .messages = &messages,
                  .follows = data % team_size_ != 0,
                  .commands = commands_[stage]},
                 turns);
    plans[stage] = take_steps(rank);
    if (data % team_size_ == 0) {
      commands_[stage] = rank.commands();
    }
    if (data == 0) {
      std::ranges::transform(owned_, rank.weights_owned(), owned_.begin(), std::plus());
    }
  });
  return plans;
}

LOCKSTEP_INLINE RankPlan Planner::take_steps(DryRank& rank) const {
  std::vector<RankPlan> seen;
  seen.reserve(steps_.size());
  for (const TrialStep& step : steps_) {
    seen.push_back(rank.step(step.micro_batches, step.trains));
  }
  if (rounds_left_out_ > 0) {
    seen.back().sent += rounds_left_out_ * (seen[2].sent - seen[1].sent);
  }
  return seen.back();
}

}  // namespace lockstep::detail
