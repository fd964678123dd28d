#include "lockstep/models/footprint.hpp"

#include <algorithm>
#include <memory>
#include <utility>

#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

/// Notes the peak of the forward pass before the head, and starts it again.
struct BeforeHead final : detail::CallHook {
  std::size_t peak = 0;

  void enter() override {
    peak = memory_usage().peak;
    reset_peak_memory();
  }
  void leave() noexcept override {}
};

/// What the ledger saw. Gradients are formed in memory made beforehand, so they do not show.
Footprint measured(LanguageModel& model, const Workload& work) {
  model.to(work.dtype);
  model.recompute_blocks(work.recompute);
  const Tensor ids = random_ids(work.samples, work.context, model.vocabulary());
  Footprint seen;
  for (const Parameter& parameter : model.parameters()) {
    // The head's backward has ended when the last norm's begins.
    const bool last_norm =
        parameter.name().ends_with("ln_f.weight") || parameter.name() == "model.norm.weight";
    detail::leaf_of(parameter).place = [&seen, last_norm, gradient = parameter.copy()] {
      if (last_norm) {
        seen.head = memory_usage().peak;
        reset_peak_memory();
      }
      return gradient;
    };
  }
  const auto body = std::make_shared<BeforeHead>();
  detail::ModuleAccess::hook(*detail::ModuleAccess::children(model).back().value) = body;
  const std::size_t before = memory_usage().live.total();
  reset_peak_memory();
  const Tensor loss = model.loss(ids, ids);
  const MemoryUsage forward = memory_usage();
  reset_peak_memory();
  loss.backward();
  return {forward.live.total() - before, std::max(seen.head, forward.peak) - before,
          std::max(memory_usage().peak, body->peak) - before};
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
    CHECK(predicted.head == Approx(seen.head).epsilon(0.005));
    CHECK(predicted.block == Approx(seen.block).epsilon(0.005));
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
  const std::size_t head = measured(model, work).head;
  CHECK(head < std::size_t{300} * 30'000 * sizeof(float) * 2 / 3);
  CHECK(footprint(config, work).head == Approx(head).epsilon(0.005));
}

TEST_CASE("ten times the context takes at most ten times the memory") {
  const auto peak = [](auto model, std::size_t context) {
    const Footprint seen = measured(model, {.context = context});
    return std::max(seen.head, seen.block);
  };
  const GPT2Config gpt2{.vocabulary = 16, .width = 16, .layers = 1, .heads = 2};
  const LlamaConfig llama{.vocabulary = 16, .width = 16, .layers = 1, .heads = 2, .inner = 32};
  CHECK(peak(GPT2(gpt2), 640) <= 10 * peak(GPT2(gpt2), 64));
  CHECK(peak(Llama(llama), 640) <= 10 * peak(Llama(llama), 64));
}

}  // namespace
}  // namespace lockstep::testing
