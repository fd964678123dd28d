#include "trainer/job/replica.hpp"

#include <algorithm>
#include <type_traits>

#include "lockstep/lockstep.hpp"

namespace lockstep::trainer {
namespace {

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

}  // namespace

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

Replica::Replica(const Job& its_job, Ranks& its_ranks, Weights weights)
    : job(its_job),
      ranks(its_ranks),
      model(build_model(job.model, job.settings, weights)),
      optimizer(make_optimizer(job.settings, *model, ranks)) {}

}  // namespace lockstep::trainer
