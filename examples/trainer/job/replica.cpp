#include "trainer/job/replica.hpp"

#include <algorithm>
#include <type_traits>
#include <variant>

#include "lockstep/lockstep.hpp"

namespace lockstep::trainer {
namespace {

/// Calls `use` with the type of the optimizer that --optimizer names, and with its options.
template <class Use>
auto with_optimizer(const Settings& settings, const Use& use) {
  const double lr = settings.lr;
  const double decay = settings.weight_decay;
  if (settings.optimizer == "sgd") {
    return use(std::type_identity<SGD>{},
               SGD::Options{.lr = lr, .momentum = settings.momentum, .weight_decay = decay});
  }
  if (settings.optimizer == "adafactor") {
    return use(std::type_identity<Adafactor>{},
               Adafactor::Options{.lr = lr, .weight_decay = decay});
  }
  const AdamW::Options adam{
      .lr = lr, .beta1 = settings.beta1, .beta2 = settings.beta2, .weight_decay = decay};
  return settings.optimizer == "adamw8" ? use(std::type_identity<AdamW8>{}, adam)
                                        : use(std::type_identity<AdamW>{}, adam);
}

ShardOptions shard_options(const Settings& settings) {
  ShardOptions options;
  if (settings.mixed()) {
    options.precision = settings.precision == "bf16" ? Precision::bf16 : Precision::fp16;
  }
  options.half_grads = settings.half_grads;
  options.offload = settings.offload.string();
  options.bucket_bytes = settings.bucket.value_or(options.bucket_bytes);
  options.overlap = settings.no_overlap ? Overlap::off : Overlap::automatic;
  options.no_sync = settings.no_sync;
  return options;
}

std::unique_ptr<Optimizer> make_optimizer(const Settings& settings, Module& model, Ranks& ranks) {
  std::vector<Parameter> biases_and_norms = model.parameters();
  std::erase_if(biases_and_norms, [](const Parameter& each) { return each.shape().size() >= 2; });
  return with_optimizer(settings, [&]<class Opt>(std::type_identity<Opt>, auto options) {
    auto optimizer = std::make_unique<ShardedOptimizer<Opt>>(settings.stage, model, ranks, options,
                                                             shard_options(settings));
    options.weight_decay = 0;
    optimizer->add_group(biases_and_norms, options);
    return std::unique_ptr<Optimizer>(std::move(optimizer));
  });
}

/// A block is the unit with the most tensors.
std::size_t block_bytes(Module& model) {
  const std::vector<detail::Outline> units = detail::outline(model);
  const auto block = std::max_element(units.begin(), units.end(), [](auto& left, auto& right) {
    return left.parameters.size() < right.parameters.size();
  });
  std::size_t bytes = 0;
  for (const Parameter& parameter : block->parameters) {
    bytes += parameter.numel() * size_of(parameter.dtype());
  }
  return bytes;
}

}  // namespace

Replica::Replica(const Job& its_job, Ranks& its_ranks, Weights weights)
    : job(its_job),
      ranks(its_ranks),
      model(build_model(job.model, job.settings, weights)),
      optimizer(make_optimizer(job.settings, *model, ranks)) {}

ReplicaPlans plan_replicas(const ModelSource& source, const Settings& settings) {
  const Workload work{.samples = settings.micro_batch,
                      .context = settings.context,
                      .dtype = arithmetic_type(settings),
                      .recompute = settings.recompute};
  const PlanOptions run{
      .world = static_cast<int>(settings.world),
      .stage = settings.stage,
      .micro_batches = detail::ceil_div(settings.batch, settings.micro_batch),
      .sharding = shard_options(settings),
      .remote = settings.backend == "mpi",
      .activations =
          std::visit([&](const auto& config) { return footprint(config, work); }, source.config)};
  const std::unique_ptr<LanguageModel> model = build_model(source, settings, Weights::unread);
  const auto plan_for = [&]<class Opt>(std::type_identity<Opt>, const auto& options) {
    return plan<Opt>(*model, run, options);
  };
  return {.ranks = with_optimizer(settings, plan_for),
          .activations = run.activations,
          .tensors = model->parameters().size(),
          .block_bytes = block_bytes(*model)};
}

}  // namespace lockstep::trainer
