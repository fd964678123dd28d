// Each update rule against a calculation by hand. tests/io compares them with PyTorch.

#include "lockstep/optim/adafactor.hpp"
#include "lockstep/optim/adamw8.hpp"
#include "lockstep/optim/sgd.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

/// The weights after one step for each of `gradients`.
template <class Opt>
Tensor stepped(const Tensor& start, const Tensors& gradients,
               const typename Opt::Options& options) {
  const Parameter w(start);
  Opt optimizer({w}, options);
  for (const Tensor& gradient : gradients) {
    optimizer.zero_grad();
    sum(w * gradient).backward();
    optimizer.step();
  }
  return w.copy();
}

/// The same for one weight that starts at 1.
template <class Opt>
double stepped(const Numbers& gradients, const typename Opt::Options& options) {
  Tensors tensors;
  for (const double gradient : gradients) {
    tensors.push_back(doubles({1}, {gradient}));
  }
  return stepped<Opt>(doubles({1}, {1}), tensors, options).item();
}

}  // namespace

TEST_CASE("SGD adds decay to the gradient, and starts its momentum without dampening") {
  CHECK(stepped<SGD>({2}, {.lr = 0.25}) == 0.5);
  CHECK(stepped<SGD>({2}, {.lr = 0.25, .weight_decay = 1}) == 0.25);
  // The velocities are 2 and 0.5 * 2 + 4.
  CHECK(stepped<SGD>({2, 4}, {.lr = 1, .momentum = 0.5}) == 1 - 2 - 5);
  CHECK(stepped<SGD>({2, 4}, {.lr = 1, .momentum = 0.5, .dampening = 0.75}) == 1 - 2 - 2);
  CHECK(stepped<SGD>({2, 4}, {.lr = 1, .momentum = 0.5, .nesterov = true}) == 1 - 3 - 6.5);
}

TEST_CASE("AdamW decays first, and adds epsilon after correcting the second moment") {
  const AdamW::Options options{.lr = 0.5, .beta1 = 0.5, .beta2 = 0.75, .eps = 1, .weight_decay = 1};
  const double first = 0.5 - 0.5 * 3 / (3 + 1);
  CHECK(stepped<AdamW>({3}, options) == Approx(first).epsilon(1e-14));
  // The moments are then 1.25 and 31 / 16, with corrections 3 / 4 and 7 / 16.
  const double second = first / 2 - 0.5 * (1.25 / 0.75) / (std::sqrt(31.0 / 7) + 1);
  CHECK(stepped<AdamW>({3, 1}, options) == Approx(second).epsilon(1e-14));
  CHECK(stepped<AdamW>({0}, options) == 0.5);  // A gradient of zero still decays.
}

TEST_CASE("Adafactor's first step of a rank-one gradient is its sign, scaled by the weights") {
  const Tensor gradient = doubles({2, 3}, {1, -2, 4, 3, -6, 12});
  const Tensor after =
      stepped<Adafactor>(Tensor::full({2, 3}, 2, DType::float64), {gradient}, {.lr = 0.25});
  CHECK(gap(after, doubles({2, 3}, {1.5, 2.5, 1.5, 1.5, 2.5, 1.5})) < 1e-12);
}

TEST_CASE("8-bit Adam follows AdamW, across gradients of very different sizes") {
  const Tensor sizes = exp(noise({1000}, 0));
  Tensors gradients;
  for (std::uint64_t step = 1; step <= 60; ++step) {
    gradients.push_back(sizes * (noise({1000}, step) + 0.5));
  }
  const Tensor start = Tensor::zeros({1000}, DType::float64);
  const Tensor exact = stepped<AdamW>(start, gradients, {});
  const Tensor coded = stepped<AdamW8>(start, gradients, {});
  CHECK(mse_loss(coded, exact).item() < 0.05 * 0.05 * mse_loss(start, exact).item());
}

TEST_CASE("the state of each rule takes the bytes that it should") {
  const auto state_bytes = []<class Opt>(const typename Opt::Options& options) {
    const Parameter w({64, 32}, Init::constant(1));
    Opt optimizer({w}, options);
    sum(w).backward();
    optimizer.step();
    return optimizer.memory_bytes().optimizer;
  };
  constexpr std::size_t count = 2048;
  CHECK(state_bytes.operator()<SGD>({}) == 0);
  CHECK(state_bytes.operator()<SGD>({.momentum = 0.9}) == count * 4);
  CHECK(state_bytes.operator()<AdamW>({}) == count * 8);
  CHECK(state_bytes.operator()<AdamW8>({}) == count * 2 + count / 256 * 8);
  CHECK(state_bytes.operator()<Adafactor>({}) == (64 + 32) * sizeof(float));
}

TEST_CASE("an option out of range is refused by name") {
  const Parameter w({1}, Init::constant(1));
  CHECK_THROWS_WITH(AdamW({w}, {.lr = -1}), contains("lr is -1"));
  CHECK_THROWS_WITH(AdamW({w}, {.beta2 = 1}), contains("beta2 is 1"));
  CHECK_THROWS_WITH(AdamW8({w}, {.eps = std::nan("")}), contains("eps is nan"));
  CHECK_THROWS_WITH(SGD({w}, {.nesterov = true}), contains("nesterov needs a momentum"));
  CHECK_THROWS_WITH(Adafactor({w}, {.d = 0.5}), contains("d is 0.5"));
  SGD optimizer({w});
  optimizer.options().momentum = -2;
  CHECK_THROWS_WITH(optimizer.step(), contains("momentum is -2"));
}

}  // namespace lockstep::testing
