#include "trainer/forecast/pass_planner.hpp"

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <type_traits>
#include <utility>
#include <vector>

#include "lockstep/models/divergence.hpp"
#include "lockstep/parallel/detail/partition.hpp"
#include "lockstep/parallel/expert_parallel.hpp"
#include "trainer/job/answering.hpp"
#include "trainer/job/tasks.hpp"

namespace lockstep::trainer {

PassPlanner::PassPlanner(const Job& job, bool search)
    : job_(job), search_(search), teacher_(job.build_teacher()), model_(job.build_model()) {
  const Layout& layout = job.settings.layout;
  if (auto* const model = dynamic_cast<LanguageModel*>(model_.get())) {
    model->split(planned_tensor_parallel(layout.tensor, layout.slice_count()));
  }
}

Passes PassPlanner::operator()(const Settings& settings) {
  divide_experts(*model_, settings.expert_ranks());
  if (job_.classifies()) {
    dynamic_cast<Classifier&>(*model_).recompute_blocks(settings.build.recompute);
  } else {
    dynamic_cast<LanguageModel&>(*model_).recompute_blocks(settings.build.recompute);
  }
  if (job_.prompts) {
    return of_answers(settings);
  }
  return job_.packs() ? of_conversations(settings) : of_windows(settings);
}

double PassPlanner::slowest_stage(std::size_t stages) const {
  return stages == 1 ? 1 : std::ranges::max(Partition(find_units(*model_), stages, 1).shares());
}

Forecast PassPlanner::planned_run(const Settings& settings, std::size_t micro_batches,
                                  const Footprint::Loss& loss) const {
  const PlanOptions planned{
      .world = static_cast<int>(settings.layout.world),
      .stage = settings.layout.zero,
      .micro_batches = micro_batches,
      .sharding = settings.sharding,
      .remote = settings.layout.remote,
      .activations = {.loss = loss, .trains = graph().recording},
      .mesh = settings.layout.mesh(),
      .most_ranks = search_ && settings.layout.world > most_ranks ? 1 : most_ranks,
      .diloco = settings.optimizer.diloco.value_or(DiLoCoOptions{}),
      .teacher = teacher_.get()};
  return visit_optimizer(settings.optimizer, [&]<class Opt>(std::type_identity<Opt>,
                                                            const auto& optimizer) {
    return settings.optimizer.diloco ? lockstep::forecast<DiLoCo<Opt>>(*model_, planned, optimizer)
                                     : lockstep::forecast<Opt>(*model_, planned, optimizer);
  });
}

Passes PassPlanner::of_windows(const Settings& settings) {
  const Shape shape{settings.batching.micro_batch, settings.batching.context};
  const std::size_t count = ceil_div(settings.batching.batch, settings.batching.micro_batch);
  const auto loss = [&](Module& /*model*/, std::size_t /*micro_batch*/) {
    return loss_of(shape, element_count(shape), teacher_.get());
  };
  return {planned_run(settings, count, loss), count};
}

Passes PassPlanner::of_answers(const Settings& settings) {
  const GRPO::Options options = grpo_options(job_, settings);
  std::size_t prompt = 0;
  for (const auto& part : {job_.prompts, job_.held_out_prompts}) {
    for (const std::vector<std::int32_t>& ids : part->ids) {
      prompt = std::max(prompt, ids.size());
    }
  }
  const std::size_t answer = std::min(options.tokens, job_.model.positions());
  const std::size_t group = prompt + options.generations * answer;
  const std::size_t inputs = std::min(options.prompts.micro_batch * group,
                                      GRPO::row_tokens(options, prompt + answer) * 21 / 20);
  const std::size_t targets =
      std::min(options.prompts.micro_batch * options.generations * answer, inputs);
  const std::size_t count = ceil_div(options.prompts.batch * group, inputs);
  Forecast run = planned_run(settings, count, [&](Module& /*model*/, std::size_t /*number*/) {
    return loss_of({1, inputs}, targets);
  });

  const std::size_t answers =
      ceil_div(options.prompts.batch * options.generations, settings.layout.data_parallel_ranks());
  const std::size_t cached =
      std::max(std::min(answers * (prompt + answer), options.cache_tokens), prompt + answer);
  const std::size_t sampling =
      generation_bytes(job_, std::min(answers, BatchOptions{}.sequences), cached);
  Forecast sampled = run;
  for (RankPlan& rank : sampled.ranks) {
    rank.at_peak.activations = sampling;
  }
  raise_peaks(settings, run, sampled);
  return {std::move(run), count};
}

Passes PassPlanner::of_conversations(const Settings& settings) {
  const auto held_out = [&] { return of_rows(settings, job_.sampler(settings, true)); };
  if (job_.data.train.empty()) {
    return held_out();
  }
  Passes passes = of_rows(
      settings, job_.sampler(settings),
      std::min(settings.loop.steps, settings.loop.stop_after.value_or(settings.loop.steps)));
  if (!job_.data.held_out.empty()) {
    const NoGrad no_grad;
    raise_peaks(settings, passes.run, held_out().run);
  }
  return passes;
}

void PassPlanner::raise_peaks(const Settings& settings, Forecast& run,
                              const Forecast& other) const {
  for (std::size_t rank = 0; rank < run.ranks.size(); ++rank) {
    run.ranks[rank].at_peak = std::ranges::max(run.ranks[rank].at_peak, other.ranks[rank].at_peak,
                                               {}, &MemoryBytes::total);
  }
  run.resident = resident_bytes(run.ranks, model_->parameters().size(), settings.layout.remote);
}

Passes PassPlanner::of_rows(const Settings& settings, const ExampleSampler& sampler,
                            std::optional<std::size_t> steps) {
  // Each thread rank keeps the memory of its own largest row. Of processes, or of more ranks than
  // a plan runs, only the largest matters.
  const std::size_t data = settings.layout.data_parallel_ranks();
  const std::size_t groups =
      settings.layout.remote || settings.layout.world > most_ranks || settings.islands() != 0
          ? 1
          : data;
  const Policy policy{.options = settings.sharding};
  const std::size_t in_flight =
      1 + forwards_ahead(settings.layout.pipeline - 1,
                         policy.overlaps_messages(settings.layout.remote));
  const std::size_t surveyed = std::max<std::size_t>(steps.value_or(sampler.steps_per_epoch()), 1);
  // A survey reads every token, and most of the layouts that a search tries can share one.
  RowSurvey& survey = surveys_[{steps ? surveyed : 0, settings.batching.batch,
                                settings.batching.micro_batch, data, groups, in_flight}];
  if (survey.groups.empty()) {
    survey = survey_rows(sampler, surveyed, data, groups, in_flight);
  }
  const auto planned_for = [&](const std::function<std::size_t(Examples::Size)>& cost) {
    std::vector<Rows> rows(groups);
    for (std::size_t group = 0; group < std::min(groups, survey.most_in_step); ++group) {
      const std::size_t turns = chunk_at(survey.most_in_step, data, group).size();
      rows[group] = rows_of(survey.groups[group], std::min(turns, in_flight), cost);
    }
    return planned_run(settings, survey.most_in_step, [&](Module& /*model*/, std::size_t number) {
      const Rows& own = rows[number % data % groups];
      const Examples::Size row = number / data % in_flight == 0 ? own.largest : own.others;
      return loss_of({1, row.inputs}, row.targets, teacher_.get());
    });
  };
  Forecast run =
      planned_for([&](Examples::Size row) { return peak_of(row, settings.build.recompute); });
  if (settings.layout.pipeline > 1) {  // Only the last stage's memory depends on the targets.
    raise_peaks(settings, run, planned_for([](Examples::Size row) { return row.inputs; }));
  }
  return {std::move(run), survey.most_in_step};
}

PassPlanner::Rows PassPlanner::rows_of(const LargestRows& seen, std::size_t held,
                                       const std::function<std::size_t(Examples::Size)>& cost) {
  const Examples::Size largest = std::ranges::max(seen.candidates(), {}, cost);
  const std::size_t rest = seen.most_inputs(held) - largest.inputs;
  const std::size_t inputs =
      held == 1 ? largest.inputs : std::max<std::size_t>(rest / (held - 1), 1);
  return {largest, {inputs, std::min(inputs, largest.targets)}};
}

std::size_t PassPlanner::peak_of(Examples::Size row, bool recompute) {
  std::size_t& peak = peaks_[{recompute, graph().recording, row.inputs, row.targets}];
  if (peak == 0) {
    peak = footprint(*model_, [&] { return loss_of({1, row.inputs}, row.targets); }).peak;
  }
  return peak;
}

Tensor PassPlanner::classifier_loss(std::size_t tokens, std::size_t texts) const {
  auto& model = dynamic_cast<Classifier&>(*model_);
  texts = std::max(texts, ceil_div(tokens, model.positions()));
  const Tensor ids = Tensor::zeros({1, tokens}, DType::int32);
  const Tensor positions = ids.copy();
  for (std::size_t text = 0; text < texts; ++text) {
    const Range own = chunk_at(tokens, texts, text);
    const auto places = positions.mutable_values<std::int32_t>().subspan(own.begin, own.size());
    std::iota(places.begin(), places.end(), 0);
  }
  return cross_entropy(model.logits(ids, positions), Tensor::zeros({texts}, DType::int32));
}

Tensor PassPlanner::loss_of(const Shape& shape, std::size_t counted, LanguageModel* teacher) const {
  if (job_.classifies()) {
    return classifier_loss(shape[1], counted);
  }
  auto& model = dynamic_cast<LanguageModel&>(*model_);
  const auto zeros = [&] { return Tensor::zeros(shape, DType::int32); };
  const Tensor targets = zeros();
  std::ranges::fill(targets.mutable_values<std::int32_t>().subspan(counted), ignored_index);
  const Tensor positions = job_.conversations() ? zeros() : Tensor();
  if (positions.defined() && model.positions() > 1) {
    // Attention needs the most working space if a prefix is shared, however short it is.
    std::ranges::fill(positions.mutable_values<std::int32_t>().subspan(1), 1);
  }
  if (teacher != nullptr) {
    return teacher_loss(model, *teacher, zeros(), targets, positions).divergence;
  }
  return job_.objective() == Objective::likelihood
             ? batch_loss(model, {zeros(), targets, positions})
             : sum(model.log_probs(zeros(), targets, positions));
}

}  // namespace lockstep::trainer
