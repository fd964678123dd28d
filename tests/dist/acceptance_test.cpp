// What DDP and the three stages must do, in the steps that a user writes by hand.

#include <numeric>

#include "dist/problem.hpp"

namespace lockstep::testing {
namespace {

/// Runs `body.operator()<Stage>()` for stages 1 to 3.
template <class Body>
void each_zero_stage(const Body& body) {
  body.template operator()<1>();
  body.template operator()<2>();
  body.template operator()<3>();
}

struct HandResult {
  Numbers weights;
  MemoryBytes memory;
};

Parameter zero_to_nine() {
  return Parameter(doubles({10}, {0, 1, 2, 3, 4, 5, 6, 7, 8, 9}));
}

/// On four ranks, rank r has the loss sum((w - r)^2) / 2.
template <int Stage>
std::vector<HandResult> hand_example() {
  std::vector<HandResult> results(4);
  launch(4, [&](auto& comm) {
    const Parameter w = zero_to_nine();
    ZeroOptimizer<AdamW, Stage> optimizer({w}, comm, {.lr = 0.5, .weight_decay = 0});
    optimizer.gather();
    optimizer.zero_grad();
    (sum(pow(w - comm.rank(), 2)) / 2).backward();
    optimizer.step();
    results[comm.rank()].memory = optimizer.memory_bytes();
    optimizer.gather();
    results[comm.rank()].weights = w.to_vector();
  });
  return results;
}

constexpr std::size_t whole_batch = 8;

MicroBatch share_of(const TestComm& comm) {
  const std::size_t size = whole_batch / comm.size();
  return {comm.rank() * size, (comm.rank() + 1) * size};
}

template <class Opt>
Numbers on_whole_batch(const typename Opt::Options& options, std::size_t steps) {
  manual_seed(0);
  Perceptron model;
  Opt optimizer(model, options);
  for (std::size_t step = 0; step < steps; ++step) {
    optimizer.zero_grad();
    regression_loss(model, step, {0, whole_batch}).backward();
    optimizer.step();
  }
  return weights_of(model.parameters(), optimizer);
}

enum class Start { same, other_seed, other_values };

/// Rank 0's model is always that of seed 0.
std::unique_ptr<Module> start_model(const TestComm& comm, Start start) {
  manual_seed(start == Start::same ? 0 : comm.rank());
  auto model = std::make_unique<Perceptron>();
  if (start == Start::other_values) {
    for (const Parameter& parameter : model->parameters()) {
      parameter.assign(parameter.copy());  // No longer a mere recipe.
    }
  }
  return model;
}

constexpr SGD::Options heavy_ball{.lr = 0.1, .momentum = 0.9};

/// Each rank's weights, and then its last gradients.
std::vector<Numbers> with_ddp(int world, Start start) {
  return results_of(world, [&](TestComm& comm) {
    const auto model = start_model(comm, start);
    DDP ddp(*model, comm);
    SGD optimizer(ddp, heavy_ball);
    for (std::size_t step = 0; step < 5; ++step) {
      optimizer.zero_grad();
      regression_loss(ddp, step, share_of(comm)).backward();
      ddp.sync_grads();
      optimizer.step();
    }
    Numbers result = weights_of(ddp.parameters(), optimizer);
    const Numbers gradients = take_gradients(ddp.parameters());
    result.insert(result.end(), gradients.begin(), gradients.end());
    return result;
  });
}

/// The weights that each rank's model computes with.
template <class Opt, int Stage>
std::vector<Numbers> with_zero(int world, const typename Opt::Options& options, bool as_list,
                               Start start = Start::same) {
  return results_of(world, [&](TestComm& comm) {
    const auto model = start_model(comm, start);
    using Zero = ZeroOptimizer<Opt, Stage>;
    Zero optimizer =
        as_list ? Zero(model->parameters(), comm, options) : Zero(*model, comm, options);
    for (std::size_t step = 0; step < 4; ++step) {
      optimizer.gather();
      optimizer.zero_grad();
      regression_loss(*model, step, share_of(comm)).backward();
      optimizer.step();
    }
    return weights_of(model->parameters(), optimizer);
  });
}

Numbers first_44(const Numbers& values) {
  return {values.begin(), values.begin() + 44};
}

}  // namespace

TEST_CASE("the hand example steps to the same weights on every rank at every stage") {
  each_zero_stage([]<int Stage>() {
    for (const HandResult& rank : hand_example<Stage>()) {
      CAPTURE(Stage, rank.weights);
      CHECK(distance(rank.weights, {0.5, 1.5, 1.5, 2.5, 3.5, 4.5, 5.5, 6.5, 7.5, 8.5}) < 1e-7);
    }
  });
}

TEST_CASE("the hand example holds the bytes of its table") {
  CHECK(hand_example<1>()[0].memory == MemoryBytes{80, 104, 72});
  CHECK(hand_example<1>()[3].memory == MemoryBytes{80, 96, 48});
  CHECK(hand_example<2>()[0].memory == MemoryBytes{80, 24, 72});
  CHECK(hand_example<2>()[3].memory == MemoryBytes{80, 16, 48});
  CHECK(hand_example<3>()[0].memory == MemoryBytes{24, 24, 48});
  CHECK(hand_example<3>()[3].memory == MemoryBytes{16, 16, 32});

  const Parameter w = zero_to_nine();
  AdamW alone({w});
  sum(w * w).backward();
  alone.step();
  CHECK(alone.memory_bytes() == MemoryBytes{80, 80, 160});
}

TEST_CASE("DDP equals one thread on the whole batch, with the same gradient bits on all ranks") {
  const int world = GENERATE(2, 4);
  const std::vector<Numbers> ranks = with_ddp(world, Start::same);
  REQUIRE(ranks[0].size() == 88);
  CHECK(distance(first_44(ranks[0]), on_whole_batch<SGD>(heavy_ball, 5)) < 1e-10);
  for (const Numbers& rank : ranks) {
    CHECK(bits_of(rank) == bits_of(ranks[0]));
  }
}

TEST_CASE("ranks that start differently end as rank 0 would") {
  const Start start = GENERATE(Start::other_seed, Start::other_values);
  CHECK(with_ddp(4, start) == with_ddp(4, Start::same));
  each_zero_stage([&]<int Stage>() {
    for (const Numbers& weights : with_zero<SGD, Stage>(4, heavy_ball, false, start)) {
      CHECK(distance(weights, on_whole_batch<SGD>(heavy_ball, 4)) < 1e-10);
    }
  });
}

TEST_CASE("each stage equals one thread on the whole batch") {
  const int world = GENERATE(2, 4);
  const bool as_list = GENERATE(false, true);
  const AdamW::Options adam{
      .lr = 0.05, .beta1 = 0.8, .beta2 = 0.9, .eps = 1e-3, .weight_decay = 0.2};
  each_zero_stage([&]<int Stage>() {
    CAPTURE(world, as_list, Stage);
    for (const Numbers& weights : with_zero<AdamW, Stage>(world, adam, as_list)) {
      CHECK(distance(weights, on_whole_batch<AdamW>(adam, 4)) < 1e-10);
    }
    // Adam would hide a gradient of the wrong scale.
    for (const Numbers& weights : with_zero<SGD, Stage>(world, heavy_ball, as_list)) {
      CHECK(distance(weights, on_whole_batch<SGD>(heavy_ball, 4)) < 1e-10);
    }
  });
}

TEST_CASE("44 parameters on 4 ranks take exactly their share at each stage") {
  constexpr std::size_t all = 44 * sizeof(double);
  constexpr std::size_t share = all / 4;
  const std::array<MemoryBytes, 4> expected{{{all, all, 2 * all},
                                             {all, all + share, 3 * share},
                                             {all, share, 3 * share},
                                             {share, share, 2 * share}}};
  const int stage = GENERATE(0, 1, 2, 3);
  std::vector<MemoryBytes> reported(4);
  std::vector<MemoryBytes> allocated(4);
  launch(4, [&](auto& comm) {
    Perceptron model;
    ShardedOptimizer<AdamW> optimizer(stage, model, comm);
    regression_loss(model, 0, share_of(comm)).backward();
    optimizer.step();
    reported[comm.rank()] = optimizer.memory_bytes();
    allocated[comm.rank()] = memory_usage().live;
  });
  CHECK(reported == std::vector(4, expected.at(stage)));
  CHECK(allocated == reported);
}

TEST_CASE("having no parameters, or no such stage, is an error at construction") {
  const auto construct = [](int stage, const std::vector<Parameter>& parameters) {
    launch(1, [&](auto& comm) { ShardedOptimizer<SGD>(stage, parameters, comm); });
  };
  CHECK_THROWS_WITH(construct(2, {}), contains("no parameters"));
  CHECK_THROWS_WITH(construct(2, {Parameter()}), contains("parameter is undefined"));
  CHECK_THROWS_WITH(construct(4, {zero_to_nine()}), contains("stage is 4"));
  CHECK_THROWS_WITH(construct(-1, {zero_to_nine()}), contains("stage is -1"));
  CHECK_THROWS_WITH(launch(2,
                           [](auto& comm) {
                             Tanh model;
                             DDP(model, comm);
                           }),
                    contains("no parameters"));
}

TEST_CASE("stage 1 keeps the whole mean gradient readable until zero_grad") {
  const auto seen = results_of(4, [](TestComm& comm) {
    const Parameter w = zero_to_nine();
    ZeroOptimizer<SGD, 1> optimizer({w}, comm);
    sum(w * w * comm.rank()).backward();
    optimizer.step();
    Numbers gradient = w.grad().to_vector();
    optimizer.zero_grad();
    gradient.push_back(w.grad().defined() ? 1 : 0);
    return gradient;
  });
  CHECK(seen == std::vector(4, Numbers{0, 3, 6, 9, 12, 15, 18, 21, 24, 27, 0}));
}

TEST_CASE("DDP gives every rank rank 0's buffers") {
  struct Counting : Perceptron {
    Tensor& count = add_buffer("count", Tensor::zeros({2}, DType::float64));
  };
  const auto seen = results_of(3, [](TestComm& comm) {
    Counting model;
    model.count.mutable_values<double>()[1] = 5 + comm.rank();
    const DDP ddp(model, comm);
    return model.count.to_vector();
  });
  CHECK(seen == std::vector(3, Numbers{0, 5}));
}

TEST_CASE("backward twice before a step adds the two mean gradients") {
  const int stage = GENERATE(0, 1, 2, 3);
  const ShardOptions sharding{.no_sync = GENERATE(false, true)};
  const auto seen = results_of(2, [&](TestComm& comm) {
    Weights model({0, 0, 0});
    ShardedOptimizer<SGD> optimizer(stage, model, comm, {.lr = 1}, sharding);
    const double mine = comm.rank() + 1;  // The mean is 1.5.
    model(doubles({3}, {mine, 0, 0})).backward();
    model(doubles({3}, {mine, 2 * mine, 0})).backward();
    optimizer.step();
    // Without zero_grad, the next step adds to them again.
    model(doubles({3}, {0, 0, 4 * mine})).backward();
    optimizer.step();
    return weights_of({model.w}, optimizer);
  });
  CHECK(seen == std::vector(2, Numbers{-6, -6, -6}));
}

}  // namespace lockstep::testing
