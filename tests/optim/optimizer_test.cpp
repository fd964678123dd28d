#include "lockstep/optim/schedule.hpp"
#include "lockstep/optim/sgd.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {

TEST_CASE("groups have their own options, and keep their ratio under a schedule") {
  const Parameter fast(doubles({1}, {0}));
  const Parameter slow(doubles({1}, {0}));
  SGD optimizer({fast, slow}, {.lr = 1});
  CHECK(optimizer.add_group({slow}, {.lr = 0.25}) == 1);
  for (const double lr : {0.0, 4.0}) {
    optimizer.set_lr(lr);
    optimizer.zero_grad();
    sum(fast + slow).backward();
    optimizer.step();
  }
  CHECK(fast.item() == -4);
  CHECK(slow.item() == -1);
  CHECK_THROWS_WITH(optimizer.options(2), contains("no parameter group 2"));
}

TEST_CASE("a rate that is written to a group gives the ratio that set_lr keeps") {
  const Parameter w(doubles({1}, {0}));
  SGD optimizer({w}, {.lr = 1});
  optimizer.add_group({w}, {.lr = 0.25});
  const auto after = [&](double lr) {
    optimizer.set_lr(lr);
    return optimizer.options(1).lr;
  };
  optimizer.options(1).lr = 0.5;
  CHECK(after(4) == 2);
  optimizer.options(0).lr = 16;
  CHECK(after(8) == 1);
  CHECK(after(0) == 0);
  CHECK(after(8) == 1);
  optimizer.options(1).lr = 0;
  CHECK(after(8) == 0);
}

TEST_CASE("a new group inherits the options that it does not name") {
  const Parameter w(doubles({1}, {0}));
  SGD optimizer({w}, {.lr = 5e-5, .momentum = 0.5, .weight_decay = 0.1});
  const SGD::Options& group = optimizer.options(optimizer.add_group({w}, {.weight_decay = 0}));
  CHECK(Numbers{group.lr, group.momentum, group.weight_decay} == Numbers{5e-5, 0.5, 0});
  CHECK(optimizer.options(optimizer.add_group({w}, {.lr = 1e-3})).lr == 1e-3);
  CHECK(optimizer.options(optimizer.add_group({w}, SGD::Options{.lr = 1})).momentum == 0);
}

TEST_CASE("a group that is added while the schedule is at 0 follows it afterwards") {
  const Parameter w(doubles({1}, {0}));
  SGD optimizer({w}, {.lr = 1});
  optimizer.set_lr(0);
  optimizer.add_group({w}, {.weight_decay = 0});
  optimizer.set_lr(0.5);
  CHECK(optimizer.options(1).lr == 0.5);
}

TEST_CASE("a parameter that is listed twice is stepped once") {
  const Parameter w(doubles({1}, {0}));
  SGD optimizer({w, w}, {.lr = 1});
  sum(w).backward();
  CHECK(optimizer.clip_grad_norm(10) == 1);
  optimizer.step();
  CHECK(w.item() == -1);
}

TEST_CASE("a parameter with no gradient is left alone, and has no state") {
  const Parameter unused(doubles({1}, {1}));
  const Parameter frozen(doubles({1}, {1}));
  frozen.freeze();
  SGD optimizer({unused, frozen}, {.lr = 1, .momentum = 0.5, .weight_decay = 1});
  optimizer.step();
  CHECK(unused.item() + frozen.item() == 2);
  CHECK(optimizer.memory_bytes().optimizer == 0);
  CHECK_THROWS_WITH(SGD(std::vector<Parameter>{}), contains("no parameters"));
}

TEST_CASE("clipping scales all gradients by the limit over their joint norm") {
  const Parameter left(doubles({1}, {0}));
  const Parameter right(doubles({1}, {0}));
  SGD optimizer({left, right});
  sum(3 * left + 4 * right).backward();
  CHECK(optimizer.clip_grad_norm(6) == 5);
  CHECK(left.grad().item() == 3);
  CHECK(optimizer.clip_grad_norm(1) == 5);
  CHECK(right.grad().item() == Approx(4 / (5 + 1e-6)).epsilon(1e-14));
  CHECK_THROWS_WITH(optimizer.clip_grad_norm(0), contains("the limit is 0"));
}

TEST_CASE("the schedule rises in a line and falls by half a cosine") {
  const Schedule schedule{.lr = 5, .min_lr = 1, .warmup = 4, .steps = 10};
  const Numbers expected{1.25, 2.5, 3.75, 5, 5, 3 + std::sqrt(3), 4, 3, 2, 3 - std::sqrt(3), 1, 1};
  for (std::size_t step = 0; step < expected.size(); ++step) {
    CHECK(schedule(step) == Approx(expected[step]));
  }
  CHECK(Schedule{.lr = 2}(1000) == 2);
  CHECK(Schedule{.lr = 2, .warmup = 100, .steps = 10}(9) == Approx(0.2));
}

TEST_CASE("the loss scale halves on overflow and doubles after 2000 clean steps") {
  detail::LossScale scaler;
  const auto after = [&](int steps, bool overflowed) {
    for (int step = 0; step < steps; ++step) {
      scaler.update(overflowed);
    }
    return scaler.scale;
  };
  CHECK(after(1999, false) == 65536);
  CHECK(after(2, true) == 16384);
  CHECK(after(1999, false) == 16384);
  CHECK(after(1, false) == 32768);
  CHECK(after(5000, true) > 0);
}

}  // namespace lockstep::testing
