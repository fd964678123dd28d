#include "lockstep/kernels/head.hpp"

#include "kernels/arrays.hpp"
#include "support/catch.hpp"

namespace kernel_tests {
namespace {

using namespace lockstep::detail;

double plain_head(const Doubles& input, const Doubles& weight, const std::vector<int>& targets) {
  const std::size_t width = input.size() / targets.size();
  double loss = 0;
  for (std::size_t token = 0; token < targets.size(); ++token) {
    Doubles logits(weight.size() / width);
    for (std::size_t index = 0; index < weight.size(); ++index) {
      logits[index / width] += weight[index] * input[token * width + index % width];
    }
    if (targets[token] != -100) {
      loss -= std::log(plain_softmax(logits, logits.size())[targets[token]]);
    }
  }
  return loss;
}

TEMPLATE_TEST_CASE("the head's loss and gradients are the same in one block or many", "", float,
                   double) {
  using T = TestType;
  const std::size_t most_tokens = GENERATE(0, 3, 7);
  const bool accumulate = GENERATE(false, true);
  CAPTURE(most_tokens, accumulate);
  const HeadShape shape{
      .tokens = 7, .width = 3, .vocabulary = 19, .logits_bytes = most_tokens * 32 * sizeof(T)};
  const std::vector<int> targets{0, 18, -100, 4, 4, 17, -100};
  const std::vector<T> input = noise<T>(shape.tokens * shape.width, 1);
  const std::vector<T> weight = noise<T>(shape.vocabulary * shape.width, 2);
  std::vector<T> kept(shape.kept_size<T>());
  CHECK(kept.empty() == (most_tokens < 7));
  const HeadLoss<T, int> head{.shape = shape,
                              .input = input.data(),
                              .weight = weight.data(),
                              .targets = targets.data(),
                              .kept = kept.empty() ? nullptr : kept.data()};
  Doubles plain_input = widened(input);
  Doubles plain_weight = widened(weight);
  const auto half_loss = [&] { return plain_head(plain_input, plain_weight, targets) / 2; };
  CHECK(head_forward(head) / 2 == Approx(half_loss()).epsilon(tolerance<T>));

  std::vector<T> input_grad(input.size(), 2);
  std::vector<T> weight_grad(weight.size(), 2);
  head_backward<T>(head, 0.5, {input_grad.data(), accumulate}, {});
  head_backward<T>(head, 0.5, {}, {weight_grad.data(), accumulate});
  const double before = accumulate ? 2 : 0;
  CHECK(distance(input_grad, plus(slopes(plain_input, half_loss), before)) <= slope_tolerance<T>);
  CHECK(distance(weight_grad, plus(slopes(plain_weight, half_loss), before)) <= slope_tolerance<T>);
}

TEST_CASE("a head with no tokens has no loss and a zero gradient") {
  Doubles weight(6, 1);
  Doubles weight_grad(6, 1);
  const HeadLoss<double, int> head{.shape = {0, 2, 3}, .weight = weight.data()};
  CHECK(head_forward(head) == 0);
  head_backward(head, 1.0, {}, {weight_grad.data()});
  CHECK(weight_grad == Doubles(6, 0));
}

TEST_CASE("the head takes the working space that it says, however many tokens there are") {
  const HeadShape shape{.tokens = 50, .width = 8, .vocabulary = 100, .logits_bytes = 8000};
  const std::vector<float> values(800);
  const std::vector<int> targets(50);
  std::vector<float> gradient(1200);
  const HeadLoss<float, int> head{shape, values.data(), values.data(), targets.data()};
  CHECK(head_scratch_bytes<float>(shape) ==
        peak_bytes([&] { head_backward(head, 1.0F, {gradient.data()}, {gradient.data() + 400}); }));
  CHECK(head_scratch_bytes<float>({1'000'000, 768, 50257}) < 36'000'000);
}

}  // namespace
}  // namespace kernel_tests
