// 3. Data parallelism: four ranks do the work of one thread.
//
// The gradient of a mean loss is the mean of the gradients. So each rank can take a quarter of the
// batch, and if the ranks then average their gradients, each has the gradient of the whole batch.
// They all take the same step, so their copies of the model never drift apart. That is DDP.
//
// The data is in Eigen matrices, with a row for each sample. An Eigen expression, such as a block
// of rows, can be passed wherever a `Tensor` is expected.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <span>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/ddp.hpp"
#include "lockstep/optim/sgd.hpp"
#include "tutorial.hpp"

using namespace lockstep;

namespace {

constexpr int world = 4;
constexpr int batch = 64;
constexpr int share = batch / world;
constexpr std::size_t steps = 200;
// Adam would hide a gradient of the wrong scale, and SGD does not.
constexpr SGD::Options options{.lr = 0.05, .momentum = 0.9};

/// The task is to guess a * b + b * b from (a, b).
struct Data {
  Eigen::MatrixXd inputs = Eigen::MatrixXd::Random(batch, 2);
  Eigen::MatrixXd targets = (inputs.col(0) + inputs.col(1)).cwiseProduct(inputs.col(1));
};

struct Run {
  std::vector<double> losses;
  std::vector<double> weights;
};

Run on_one_thread(const Data& data) {
  manual_seed(0);
  tutorial::Network model;
  model.to(DType::float64);
  SGD optimizer(model, options);

  Run run;
  for (std::size_t step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    const Tensor loss = mse_loss(model(data.inputs), data.targets);
    loss.backward();
    optimizer.step();
    run.losses.push_back(loss.item());
  }
  run.weights = tutorial::weights_of(model, optimizer);
  return run;
}

Run on_one_rank(const Data& data, Comm<Threads>& comm) {
  manual_seed(comm.rank());  // Each rank starts from other weights, on purpose...
  tutorial::Network model;
  model.to(DType::float64);
  DDP ddp(model, comm);  // ...and this gives all of them rank 0's.
  SGD optimizer(model, options);
  const auto first = static_cast<Eigen::Index>(comm.rank()) * share;
  const Tensor inputs = data.inputs.middleRows(first, share);
  const Tensor targets = data.targets.middleRows(first, share);

  Run run;
  for (std::size_t step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    const Tensor loss = mse_loss(ddp(inputs), targets);
    loss.backward();
    ddp.sync_grads();  // Every gradient is now the mean over the ranks.
    optimizer.step();
    run.losses.push_back(loss.item());
  }
  comm.all_reduce(std::span{run.losses}, Op::mean);
  run.weights = tutorial::weights_of(model, optimizer);
  return run;
}

void lesson() {
  const Data data;
  const Run alone = on_one_thread(data);
  std::vector<Run> ranks(world);
  launch(world, [&](auto& comm) { ranks[comm.rank()] = on_one_rank(data, comm); });

  std::printf("step  loss on one thread  loss on %d ranks\n", world);
  for (std::size_t step = 0; step < steps; step += 33) {
    std::printf("%4zu  %18.12f  %15.12f\n", step, alone.losses[step], ranks[0].losses[step]);
  }
  double gap = 0;
  for (std::size_t index = 0; index < alone.weights.size(); ++index) {
    gap = std::max(gap, std::abs(alone.weights[index] - ranks[0].weights[index]));
  }
  // It is not 0, because the samples were added in another order. Tutorial 5 removes even that.
  std::printf("largest difference between the weights: %.1e\n\n", gap);

  tutorial::claim(alone.losses.back() < alone.losses.front() / 10, "the model learns");
  tutorial::claim(gap < 1e-10, "four ranks end where one thread does");
  tutorial::claim(std::all_of(ranks.begin(), ranks.end(),
                              [&](const Run& run) { return run.weights == ranks[0].weights; }),
                  "the ranks agree with each other to the last bit");
}

}  // namespace

int main() {
  return tutorial::run(lesson);
}
