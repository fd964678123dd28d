#pragma once

// Plans a job's ranks from dry runs of its largest micro-batches, and makes each dry run only once.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <tuple>
#include <type_traits>
#include <vector>

#include "lockstep/plan/forecast.hpp"
#include "trainer/forecast/largest_rows.hpp"
#include "trainer/job/job.hpp"

namespace lockstep::trainer {

/// The ranks' plans, and what they were made from.
struct Passes {
  Forecast run{};
  std::size_t micro_batches = 0;  ///< The most in a step.
  std::vector<StageFootprint> stages{};
};

class PassPlanner {
 public:
  explicit PassPlanner(const Job& job) : job_(job), model_(build_model(job.model, job.options)) {
    batches_of(job.batches ? job.batches : job.validation);
    model_->split(planned_tensor_parallel(job.options.tensor, job.options.slice_count()));
  }

  Passes operator()(const JobOptions& options) {
    return job_.conversations() ? of_conversations(options) : of_windows(options);
  }

 private:
  /// Each thread rank keeps the memory of its own largest row. To plan a few of them apart is
  /// enough, and of processes only the largest matters.
  static constexpr std::size_t most_groups = 8;

  Forecast planned_run(const JobOptions& options, std::size_t micro_batches,
                       const std::vector<StageFootprint>& stages) const {
    const PlanOptions planned{.world = static_cast<int>(options.world),
                              .stage = options.zero,
                              .micro_batches = micro_batches,
                              .sharding = shard_options(options),
                              .remote = options.remote,
                              .mesh = mesh_shape(options),
                              .stages = stages};
    return visit_optimizer(optimizer_options(options),
                           [&]<class Opt>(std::type_identity<Opt>, const auto& optimizer) {
                             return lockstep::forecast<Opt>(*model_, planned, optimizer);
                           });
  }

  Passes of_windows(const JobOptions& options) {
    const std::size_t tokens = options.micro_batch * options.context;
    const std::size_t count = ceil_div(options.batch, options.micro_batch);
    const std::vector<StageFootprint>& stages = dry_run_of(options, {tokens, tokens});
    return {planned_run(options, count, stages), count, stages};
  }

  /// Validation keeps no activations, but in a short run it may have by far the longest rows.
  Passes of_conversations(const JobOptions& options) {
    ExampleSampler::Options in_order = packing_options(options);
    in_order.shuffle = false;
    const auto held_out = [&] { return of_rows(options, {job_.data.held_out.examples, in_order}); };
    if (job_.data.train.empty()) {
      return held_out();
    }
    Passes passes = of_rows(options, {job_.data.train.examples, packing_options(options)},
                            std::min(options.steps, options.stop_after.value_or(options.steps)));
    std::vector<RankPlan>& ranks = passes.run.ranks;
    if (!job_.data.held_out.empty()) {
      const NoGrad no_grad;
      const Forecast validation = held_out().run;
      for (std::size_t rank = 0; rank < ranks.size(); ++rank) {
        const MemoryBytes& other = validation.ranks[rank].at_peak;
        ranks[rank].at_peak =
            other.total() > ranks[rank].at_peak.total() ? other : ranks[rank].at_peak;
      }
    }
    passes.run.resident = resident_bytes(ranks, model_->parameters().size(), options.remote);
    return passes;
  }

  /// Plans each rank for the largest row that it gets in so many `steps`, by default an epoch's.
  Passes of_rows(const JobOptions& options, const ExampleSampler& sampler,
                 std::optional<std::size_t> steps = {}) {
    const std::size_t data = options.data_parallel_ranks();
    const std::size_t groups = options.remote ? 1 : std::min(data, most_groups);
    const RowSurvey survey =
        survey_rows(sampler, std::max<std::size_t>(steps.value_or(sampler.steps_per_epoch()), 1),
                    data, groups, rows_in_flight(options, 0));
    Passes passes{.micro_batches = survey.most_in_step};
    for (std::size_t group = 0; group < std::min(groups, survey.most_in_step); ++group) {
      const std::size_t turns = chunk_at(survey.most_in_step, data, group).size();
      passes.stages = largest_pass(options, survey.groups[group], turns);
      const Forecast run = planned_run(options, passes.micro_batches, passes.stages);
      passes.run = group == 0 ? run : passes.run;
      for (std::size_t rank = 0; rank < run.ranks.size(); ++rank) {
        if (rank / options.tensor % data % groups == group) {
          passes.run.ranks[rank] = run.ranks[rank];
        }
      }
    }
    passes.run.resident =
        resident_bytes(passes.run.ranks, model_->parameters().size(), options.remote);
    return passes;
  }

  static std::size_t rows_in_flight(const JobOptions& options, std::size_t stage) {
    const Policy policy{.options = shard_options(options)};
    return 1 +
           forwards_ahead(options.pipeline - 1 - stage, policy.overlaps_messages(options.remote));
  }

  /// For each stage, the footprint of whichever of `rows` takes the most there, for a rank that has
  /// up to `turns` rows in a step.
  std::vector<StageFootprint> largest_pass(const JobOptions& options, const LargestRows& rows,
                                           std::size_t turns) {
    const auto peak = [](const Footprint& pass) { return std::max(pass.head, pass.block); };
    std::vector<StageFootprint> largest(options.pipeline);
    for (const Examples::Size row : rows.candidates()) {
      const std::vector<StageFootprint>& stages = dry_run_of(options, row);
      for (std::size_t stage = 0; stage < stages.size(); ++stage) {
        if (peak(stages[stage].pass) >= peak(largest[stage].pass)) {
          largest[stage] = stages[stage];
          // The plan counts `kept` for each other row in flight, and those are not all this long.
          const std::size_t held = std::min(turns, rows_in_flight(options, stage));
          const std::size_t others = rows.most_inputs(held) - row.inputs;
          std::size_t& kept = largest[stage].pass.kept;
          kept = held == 1 ? 0 : kept / row.inputs * others / (held - 1);
        }
      }
    }
    return largest;
  }

  /// Of a micro-batch of this `size`. A footprint that is taken under `NoGrad` is validation's.
  const std::vector<StageFootprint>& dry_run_of(const JobOptions& options, Examples::Size size) {
    const std::size_t thread_ranks = options.remote ? 1 : options.world;
    std::vector<StageFootprint>& seen = footprints_[{options.recompute, graph().recording,
                                                     size.inputs, size.targets, thread_ranks}];
    if (seen.empty()) {
      const bool packed = job_.conversations();
      const Shape shape =
          packed ? Shape{1, size.inputs} : Shape{options.micro_batch, options.context};
      const auto loss = [&] {
        const auto zeros = [&] { return Tensor::zeros(shape, DType::int32); };
        const Tensor targets = zeros();
        std::ranges::fill(targets.mutable_values<std::int32_t>().subspan(size.targets),
                          ignored_index);
        return batch_loss(*model_, {zeros(), targets, packed ? zeros() : Tensor()});
      };
      model_->recompute_blocks(options.recompute);
      seen = stage_footprints(*model_, loss, options.pipeline, thread_ranks);
    }
    return seen;
  }

  const Job& job_;
  std::unique_ptr<LanguageModel> model_;
  std::map<std::tuple<bool, bool, std::size_t, std::size_t, std::size_t>,
           std::vector<StageFootprint>>
      footprints_;
};

}  // namespace lockstep::trainer
