#include <cstddef>
#include <stdexcept>
#include <string>
#include <vector>

#include "lockstep/io/checkpoint.hpp"
#include "networks/recorded.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing {
namespace {

struct Squares : Module {
  Parameter& weights = add_parameter("weights", Parameter(recorded("optimizers/start")));

  Tensor forward(const Tensor& target) override { return mse_loss(weights * weights, target); }

  void train_steps(Optimizer& optimizer, Range steps) {
    for (std::size_t step = steps.begin; step < steps.end; ++step) {
      const Tensor target = flatten(slice(recorded("optimizers/targets"), 0, step, step + 1));
      accumulate(*this, split_batch(1, 1), [&](const MicroBatch&) { return (*this)(target); });
      optimizer.step();
    }
  }

  /// The weights, and then their average.
  template <class Opt>
  Numbers results(Opt& optimizer) {
    Tensor average;
    with_averaged_weights(optimizer, [&] { average = optimizer.weights(weights); });
    return concat({optimizer.weights(weights), average}).to_vector();
  }
};

template <class Opt>
std::string difference_from_pytorch(const std::string& name, const typename Opt::Options& options) {
  Squares model;
  Averaged<Opt> optimizer(model, {options, 0.75});
  model.train_steps(optimizer, {0, 8});
  return first_difference(model.results(optimizer), recorded("optimizers/" + name).to_vector(),
                          1e-12, 1);
}

const Adam::Options tuned_adam{.lr = 0.1, .beta1 = 0.5, .beta2 = 0.75, .weight_decay = 0.25};

TEST_CASE("Adam, RMSprop and the moving average take PyTorch's steps") {
  const std::string none;
  CHECK(difference_from_pytorch<Adam>("Adam", {}) == none);
  CHECK(difference_from_pytorch<Adam>("Adam tuned", tuned_adam) == none);
  CHECK(difference_from_pytorch<RMSprop>("RMSprop", {}) == none);
  CHECK(difference_from_pytorch<RMSprop>(
            "RMSprop tuned",
            {.alpha = 0.9, .weight_decay = 0.25, .momentum = 0.5, .centered = true}) == none);
}

TEST_CASE("a moving average is sharded, and resumes on other ranks and on disk") {
  const TempFolder folder;
  std::vector<std::size_t> bytes(3);
  launch(3, [&](Comm<Threads>& comm) {
    Squares model;
    ShardedOptimizer<Averaged<Adam>> optimizer(3, model, comm, {tuned_adam, 0.75});
    model.train_steps(optimizer, {0, 3});
    bytes[static_cast<std::size_t>(comm.rank())] = optimizer.memory_bytes().optimizer;
    save_checkpoint(folder.path() / "run", model, optimizer);
  });
  const std::size_t slots = 3 * sizeof(double);
  CHECK(bytes == std::vector<std::size_t>{7 * slots, 6 * slots, 6 * slots});

  Squares alone;
  Averaged<Adam> plain(alone, {tuned_adam, 0.75});
  alone.train_steps(plain, {0, 8});
  for (const int stage : {1, 3}) {
    std::vector<Numbers> resumed(2);
    launch(2, [&](Comm<Threads>& comm) {
      Squares model;
      ShardedOptimizer<Averaged<Adam>> optimizer(stage, model, comm, {tuned_adam, 0.75},
                                                 {.offload = folder.path()});
      load_checkpoint(folder.path() / "run", model, optimizer);
      model.train_steps(optimizer, {3, 5});
      model.results(optimizer);  // Using the average must not disturb the steps that follow.
      model.train_steps(optimizer, {5, 8});
      resumed[static_cast<std::size_t>(comm.rank())] = model.results(optimizer);
    });
    CHECK(resumed == std::vector<Numbers>(2, alone.results(plain)));
  }
}

TEST_CASE("a model in 16 bits computes with the averaged weights, and then with its own again") {
  Numbers losses;
  launch(1, [&](Comm<Threads>& comm) {
    Linear model(1, 1, false);
    model.weight.assign(zeros({1, 1}));
    ShardedOptimizer<Averaged<SGD>> optimizer(3, model, comm, {{.lr = 1}, 0.5},
                                              {.precision = Precision::bf16});
    const LossFunction weight = [&](const MicroBatch&) { return sum(model(ones({1, 1}))); };
    for (int step = 0; step < 2; ++step) {
      accumulate(model, split_batch(1, 1), weight);
      optimizer.step();
    }
    with_averaged_weights(optimizer,
                          [&] { losses.push_back(evaluate(model, split_batch(1, 1), weight)); });
    losses.push_back(evaluate(model, split_batch(1, 1), weight));
  });
  CHECK(losses == Numbers{-1.5, -2});
}

TEST_CASE("the trained weights come back if using the average throws") {
  Squares model;
  Averaged<Adam> optimizer(model, {tuned_adam, 0.75});
  model.train_steps(optimizer, {0, 3});
  const Numbers before = model.weights.to_vector();
  CHECK_THROWS_WITH(with_averaged_weights(optimizer, [] { throw std::runtime_error("full disk"); }),
                    contains("full disk"));
  CHECK(model.weights.to_vector() == before);
  optimizer.add_group({model.weights}, {{.weight_decay = 0}});
  CHECK(optimizer.options(1).lr == 0.1);
  CHECK(optimizer.options(1).decay == 0.75);
  CHECK_THROWS_WITH(Averaged<Adam>(model, {{}, 1}),
                    contains("Averaged Adam: decay of the average is 1"));
}

}  // namespace
}  // namespace lockstep::testing
