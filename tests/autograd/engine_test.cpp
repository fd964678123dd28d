#include <stdexcept>
#include <thread>

#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

/// Passes `x` on, and calls `during_backward` on the way back.
Tensor with_callback(const Tensor& x, const std::function<void()>& during_backward) {
  return record(x, {x}, [during_backward](const Tensor& gradient, Gradients& inputs) {
    during_backward();
    inputs.add(0, gradient);
  });
}

TEST_CASE("a tensor checks how it is made and read") {
  CHECK(Tensor::full({2}, 1.5, DType::bfloat16).to_vector() == Numbers{1.5, 1.5});
  CHECK(doubles({2, 3}, {1, 2, 3, 4, 5, 6}).matrix<double>()(1, 0) == 4);
  CHECK_THROWS_WITH(doubles({2, 2}, {1}), contains("needs 4 values, but got 1"));
  CHECK_THROWS_WITH(noise({2}, 0).values<float>(), contains("was read as float32"));
  CHECK_THROWS_WITH(noise({2}, 0).item(), contains("[2]"));
  CHECK_THROWS_WITH(Tensor().item(), contains("undefined"));
  CHECK_THROWS_WITH(Tensor::empty({1U << 31U, 1U << 31U}), contains("too many elements"));
}

TEST_CASE("the gradients of a tensor's uses add up") {
  const Parameter x(doubles({}, {3}));
  const Tensor square = x * x;
  (square + square + square * x + x).backward();  // 4x + 3x^2 + 1
  CHECK(x.grad().item() == 40);
}

TEST_CASE("an op that overwrites its gradient leaves alone another's share of it") {
  const Parameter x(doubles({2}, {-1, 2}));
  const Tensor left = x * 3;
  sum(left + relu(x * 5)).backward();
  CHECK(x.grad().to_vector() == Numbers{3, 8});
}

TEST_CASE("backward passes add to a gradient until it is zeroed") {
  const Parameter x(doubles({}, {3}));
  CHECK_FALSE(x.grad().defined());
  (x * x).backward();
  x.backward(0.5);
  CHECK(x.grad().item() == 6.5);
  x.zero_grad();
  CHECK_FALSE(x.grad().defined());
}

TEST_CASE("a pass's gradient is formed whole before it joins the others") {
  const Parameter x(doubles({}, {0}));
  x.backward();
  (x * 1e100 - x * 1e100).backward();
  CHECK(x.grad().item() == 1);
}

TEST_CASE("a long history neither overflows the stack nor outlives its tensors") {
  const Parameter x(doubles({}, {1}));
  const std::size_t before = memory_usage().live.activations;
  for (const bool run_backward : {true, false}) {
    Tensor total = x;
    for (int step = 0; step < 100'000; ++step) {
      total = total * x;
    }
    if (run_backward) {
      total.backward();
    }
  }
  CHECK(x.grad().item() == 100'001);
  CHECK(memory_usage().live.activations == before);
}

TEST_CASE("backward frees the history, and says so if it is run again") {
  const Parameter x(noise({100}, 0));
  const Tensor shared = tanh(x);
  const Tensor loss = sum(exp(shared));
  const std::size_t before = memory_usage().live.activations;
  loss.backward();
  CHECK(before - memory_usage().live.activations == 800);
  CHECK_THROWS_WITH(loss.backward(), contains("already run"));
  CHECK_THROWS_WITH(sum(shared).backward(), contains("already run"));
  CHECK_THROWS_WITH(x.backward(), contains("needs a scalar"));
}

TEST_CASE("NoGrad, detach and freezing each stop the history") {
  const Parameter x(doubles({}, {3}));
  {
    const NoGrad outer;
    { const NoGrad inner; }
    CHECK_THROWS_WITH((x * x).backward(), contains("NoGrad"));
    bool elsewhere = false;
    std::thread([&] { elsewhere = (x * x).requires_grad(); }).join();
    CHECK(elsewhere);
  }
  const Parameter frozen(doubles({}, {2}));
  frozen.freeze();
  (x * x.detach() * frozen).backward();
  CHECK(x.grad().item() == 6);
  CHECK_FALSE(frozen.grad().defined());
}

TEST_CASE("an exception during backward leaves the gradients as they were") {
  const Parameter x(doubles({}, {3}));
  x.backward();
  const Tensor failing = with_callback(x * 2, [] { throw std::logic_error("on purpose"); });
  CHECK_THROWS_AS((failing * x).backward(), std::logic_error);
  CHECK(x.grad().item() == 1);
  (x * 10).backward();
  CHECK(x.grad().item() == 11);
}

TEST_CASE("backward runs ops in the opposite order to forward") {
  const Parameter x(doubles({}, {1}));
  Numbers order;
  const Tensor first = with_callback(x, [&] { order.push_back(1); });
  const Tensor second = with_callback(x, [&] { order.push_back(2); });
  const Tensor third = with_callback(first, [&] { order.push_back(3); });
  (second + third).backward();
  CHECK(order == Numbers{3, 2, 1});
}

TEST_CASE("an op that returns the wrong gradient is told what it should be") {
  const Parameter x(noise({2}, 0));
  const auto careless = [](const Tensor& gradient, Gradients& inputs) { inputs.add(0, gradient); };
  CHECK_THROWS_WITH(record(doubles({}, {0}), {x}, careless).backward(),
                    contains("input 0 of an op is [2] float64, but its gradient is []"));
}

TEST_CASE("a recomputed function runs once more, and gives the same gradient") {
  const Parameter x(noise({50}, 0));
  int runs = 0;
  const auto function = [&runs, x] {
    ++runs;
    exp(x);  // A result that nothing uses.
    return tanh(dropout(x * x, 0.5));
  };
  manual_seed(2);
  sum(function() * x).backward();
  const Numbers expected = take_gradients({x});
  manual_seed(2);
  sum(recompute(function) * x).backward();
  CHECK(take_gradients({x}) == expected);
  CHECK(runs == 3);
  CHECK(detail::context().random.site == 1);
}

TEST_CASE("a recomputed function that changes its ops is an error") {
  const Parameter x(noise({2}, 0));
  bool longer = false;
  const Tensor loss = sum(recompute([&longer, x] { return longer ? exp(tanh(x)) : tanh(x); }));
  longer = true;
  CHECK_THROWS_WITH(loss.backward(), contains("must do the same both times"));
}

}  // namespace
}  // namespace lockstep::testing
