#include <future>

#include "lockstep/autograd/recompute.hpp"
#include "lockstep/optim/sgd.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {

TEST_CASE("changing a tensor that forward saved is an error in backward") {
  const Parameter w(doubles({2}, {1, 2}));
  const Tensor x = doubles({2}, {3, 4});
  const bool recomputed = GENERATE(false, true);
  const auto product = [=] { return sum(w * x); };
  const Tensor loss = recomputed ? recompute(product) : product();
  reshape(x, {1, 2}).mutable_values<double>()[0] = 30;
  CHECK_THROWS_WITH(loss.backward(), contains("of shape [2] was changed after forward saved it"));
  product().backward();
  CHECK(w.grad().to_vector() == Numbers{30, 4});
}

TEST_CASE("changing a tensor that backward does not read is allowed") {
  const Parameter w(doubles({2}, {1, 2}));
  const Tensor x = doubles({2}, {3, 4});
  const Tensor loss = sum(w + x) + sum(w * x.copy());
  x.mutable_values<double>()[0] = 30;
  loss.backward();
  CHECK(w.grad().to_vector() == Numbers{4, 5});
}

TEST_CASE("an optimizer's step between forward and backward is an error") {
  const Parameter w(doubles({1}, {3}));
  SGD optimizer({w});
  const Tensor late = sum(w * w);
  sum(w).backward();
  optimizer.step();
  CHECK_THROWS_WITH(late.backward(), contains("was changed after forward saved it"));
}

TEST_CASE("dropout on a helper thread is an error, since it has no seed there") {
  const Parameter w(doubles({2}, {1, 2}));
  const Tensor hidden = w * w;
  CHECK_THROWS_WITH(std::async(std::launch::async, [&] { return dropout(hidden, 0.5); }).get(),
                    contains("dropout ran on another thread"));
}

}  // namespace lockstep::testing
