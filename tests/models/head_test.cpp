#include <cstddef>
#include <cstdint>
#include <vector>

#include "lockstep/models/footprint.hpp"
#include "lockstep/models/head_loss.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

TEST_CASE("the head's loss and gradients are those of its unfused ops, in one block or many") {
  const std::size_t most_tokens = GENERATE(1, 3, 7);
  const DType dtype = GENERATE(DType::float32, DType::float64);
  const std::int32_t some = GENERATE(5, ignored_index);
  CAPTURE(most_tokens, dtype, some);
  const Tensor targets = integers({7}, {0, 18, some, 4, 4, 17, some});
  const Parameter x(noise({7, 3}, 1).copy(dtype));
  const Parameter weight(noise({19, 3}, 2).copy(dtype));
  const auto results = [&](const auto& loss) {
    const Tensor first = loss();  // The second's backward adds to the gradients of this one.
    const Tensor total = first * 0.5 + loss();
    total.backward();
    Numbers all = take_gradients({x, weight});
    all.push_back(total.item());
    return doubles({all.size()}, all);
  };
  const Tensor expected = results([&] { return cross_entropy(linear(x, weight), targets); });
  CHECK(gap(results([&] { return detail::head_loss(x, {weight}, targets, most_tokens); }),
            expected) < (dtype == DType::float32 ? 1e-5 : 1e-12));
}

TEST_CASE("the head's working space is bounded, however many tokens there are") {
  const GPT2Config config{.vocabulary = 5000, .width = 2, .layers = 1, .heads = 1};
  const std::size_t bytes = footprint(config, {.samples = 2000, .context = 10}).peak;
  CHECK(bytes > 25'000'000);
  CHECK(bytes < 40'000'000);
  CHECK(detail::HeadShape{1'000'000, 4096, 131'072}.block_tokens<float>() == 512);
}

}  // namespace
}  // namespace lockstep::testing
