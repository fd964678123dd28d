#include "lockstep/models/footprint.hpp"

#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

/// What the ledger saw. Gradients are formed in memory made beforehand, so they do not show.
Footprint measured(LanguageModel& model, const Workload& work) {
  model.to(work.dtype);
  model.recompute_blocks(work.recompute);
  const Tensor ids = random_ids(work.samples, work.context, model.vocabulary());
  for (const Parameter& parameter : model.parameters()) {
    detail::leaf_of(parameter).place = [gradient = parameter.copy()] { return gradient; };
  }
  const std::size_t before = memory_usage().live.total();
  reset_peak_memory();
  const Tensor loss = model.loss(ids, ids);
  const std::size_t kept = memory_usage().live.total();
  loss.backward();
  return {.kept = kept - before, .peak = memory_usage().peak - before};
}

template <class Model>
void check_footprint(const typename Model::Config& config, Workload work) {
  for (const bool recompute : {false, true}) {
    work.recompute = recompute;
    Model model(config);
    const Footprint seen = measured(model, work);
    const Footprint predicted = footprint(config, work);
    CAPTURE(config.width, config.inner, work.samples, work.context, recompute);
    CHECK(predicted.kept == Approx(seen.kept).epsilon(0.005));
    CHECK(predicted.peak == Approx(seen.peak).epsilon(0.005));
  }
}

TEST_CASE("the predicted footprint is the ledger's, for random sizes") {
  for (std::uint64_t seed = 0; seed < 24; ++seed) {
    CAPTURE(seed);
    const auto size = [random = Random(seed)](std::size_t bound, std::size_t index) {
      return 1 + random.below(bound, index);
    };
    const Workload work{size(2, 0), 8 + size(70, 1),
                        seed % 3 == 0 ? DType::float64 : DType::float32};
    const std::size_t heads = size(2, 2);
    const std::size_t inner = size(seed % 2 == 0 ? 16 : 160, 3);
    check_footprint<GPT2>({.vocabulary = size(200, 4),
                           .positions = 80,
                           .width = 8 * heads * size(3, 5),
                           .layers = size(2, 6),
                           .heads = heads,
                           .inner = inner,
                           .residual_dropout = size(2, 7) == 1 ? 0 : 0.1},
                          work);
    check_footprint<Llama>({.vocabulary = size(200, 4),
                            .width = 8 * size(6, 5),
                            .layers = size(2, 6),
                            .heads = heads * size(2, 8),
                            .key_value_heads = heads,
                            .head_width = 4 * size(4, 9),
                            .inner = inner},
                           work);
  }
}

TEST_CASE("the loss never holds all the logits of a large vocabulary") {
  const GPT2Config config{.vocabulary = 30'000, .width = 2, .layers = 1, .heads = 1};
  const Workload work{.samples = 3, .context = 100};
  GPT2 model(config);
  const std::size_t peak = measured(model, work).peak;
  CHECK(peak < std::size_t{300} * 30'000 * sizeof(float) * 2 / 3);
  CHECK(footprint(config, work).peak == Approx(peak).epsilon(0.005));
}

TEST_CASE("ten times the context takes at most ten times the memory") {
  const auto peak = [](auto model, std::size_t context) {
    return measured(model, {.context = context}).peak;
  };
  const GPT2Config gpt2{.vocabulary = 16, .width = 16, .layers = 1, .heads = 2};
  const LlamaConfig llama{.vocabulary = 16, .width = 16, .layers = 1, .heads = 2, .inner = 32};
  CHECK(peak(GPT2(gpt2), 640) <= 10 * peak(GPT2(gpt2), 64));
  CHECK(peak(Llama(llama), 640) <= 10 * peak(Llama(llama), 64));
}

}  // namespace
}  // namespace lockstep::testing
