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
  const std::size_t most_tokens = GENERATE(1, 3, 7);
  const bool accumulate = GENERATE(false, true);
  CAPTURE(most_tokens, accumulate);
  const HeadShape shape{.tokens = 7, .width = 3, .vocabulary = 19, .most_tokens = most_tokens};
  const std::vector<int> targets{0, 18, -100, 4, 4, 17, -100};
  const std::vector<T> input = noise<T>(shape.tokens * shape.width, 1);
  const std::vector<T> weight = noise<T>(shape.vocabulary * shape.width, 2);
  std::vector<T> kept(shape.kept_size<T>());
  CHECK(kept.empty() == (most_tokens < 7));
  const HeadLoss<T> head{.shape = shape,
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
  const HeadLoss<double> head{.shape = {0, 2, 3}, .weight = weight.data()};
  CHECK(head_forward(head) == 0);
  head_backward(head, 1.0, {}, {weight_grad.data()});
  CHECK(weight_grad == Doubles(6, 0));
}

TEST_CASE("the head's working space is bounded, however many tokens there are") {
  const Override threads(context().threads, std::size_t{1});
  const Override dry(context().dry_run, true);
  const std::vector<int> targets(20'000);
  const std::vector<float> values(targets.size() * 8);
  const HeadLoss<float> head{
      {targets.size(), 8, 5000}, values.data(), values.data(), targets.data()};
  const std::size_t bytes = peak_bytes([&] { head_forward(head); });
  CHECK(bytes > 25'000'000);
  CHECK(bytes < 35'000'000);
  CHECK(HeadShape{1'000'000, 4096, 131'072}.block_tokens<float>() == 512);
}

}  // namespace
}  // namespace kernel_tests
