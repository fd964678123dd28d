// Nothing but the model, data, seed, optimizer, precision and micro-batches decides the weights.

#include <chrono>
#include <random>
#include <thread>

#include "dist/problem.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing {
namespace {

std::vector<int> uneven_worlds() {
  return most_ranks < 7 ? std::vector{1, 2, 3, 4} : std::vector{1, 2, 3, 4, 7};
}

std::vector<Method> all_methods() {
  return {method<AdamW>({.lr = 0.01}), method<SGD>({.lr = 0.1, .momentum = 0.9}),
          method<AdamW8>({.lr = 0.01}), method<Adafactor>({.weight_decay = 0.1})};
}

}  // namespace

TEST_CASE("every world and stage gives the bits of a plain loop with no Comm") {
  const Method adam = method<AdamW>({.lr = 0.01});
  check_everywhere(gpt_problem(), adam, solve_alone(gpt_problem(), adam), uneven_worlds());
}

TEST_CASE("accumulate gives the bits of a loop over backward that is written by hand") {
  manual_seed(0);
  Perceptron model;
  SGD optimizer(model, {.lr = 0.1});
  const Problem problem{.parts = split_batch(8, 3), .steps = 1};
  for (const MicroBatch& part : problem.parts) {
    regression_loss(model, 0, part).backward(part.weight / 8);
  }
  optimizer.step();
  Numbers on_ranks = solve_on_ranks(problem, method<SGD>({.lr = 0.1}), 2, 3);
  on_ranks.pop_back();
  CHECK(bits_of(on_ranks) == bits_of(weights_of(model.parameters(), optimizer)));
}

TEST_CASE("each optimizer gives its plain form's bits when sharded") {
  for (const Method& how : all_methods()) {
    check_everywhere(gpt_problem(), how, solve_alone(gpt_problem(), how), {3});
  }
}

TEST_CASE("each precision gives the same bits at any world and stage") {
  const ShardOptions sharding{.precision = GENERATE(Precision::bf16, Precision::fp16),
                              .half_grads = GENERATE(false, true)};
  const Method sgd = method<SGD>({.lr = 0.1});
  Problem problem = gpt_problem();
  problem.loss = [](Module& model, std::size_t step, const MicroBatch& part) {
    return language_loss(model, step, part) / 8;  // Small enough for the first loss scale.
  };
  const Numbers expected = solve_on_ranks(problem, sgd, 1, 0, sharding);
  const double rounding = distance(expected, solve_alone(problem, sgd));
  CHECK(rounding > 0);
  CHECK(rounding < 2e-3);
  check_everywhere(problem, sgd, expected, {2, 4}, sharding);
}

TEST_CASE("recomputation and offload change no bit") {
  const TempFolder folder;
  for (const Method& how : all_methods()) {
    check_everywhere(gpt_problem(true), how, solve_alone(gpt_problem(), how), {2},
                     {.offload = folder.path()});
  }
}

TEST_CASE("overlap and bucket size change no bit, whatever delays each rank") {
  Problem delayed = gpt_problem();
  delayed.loss = [](Module& model, std::size_t step, const MicroBatch& part) {
    std::minstd_rand draw(static_cast<unsigned>(7919 * (100 * step + part.begin + 1)));
    std::this_thread::sleep_for(std::chrono::microseconds(draw() % 2000));
    return language_loss(model, step, part);
  };
  const Method adam = method<AdamW>({.lr = 0.01});
  const ShardOptions sharding{.bucket_bytes = GENERATE(std::size_t{600}, std::size_t{9000}),
                              .overlap = GENERATE(Overlap::on, Overlap::off)};
  check_everywhere(delayed, adam, solve_alone(gpt_problem(), adam), {4}, sharding);
}

TEST_CASE("seeded random settings all give the bits of one rank") {
  const TempFolder folder;
  std::mt19937 draw(11);
  for (int trial = 0; trial < 24; ++trial) {
    const Method how = all_methods().at(draw() % 4);
    const auto precision = static_cast<Precision>(draw() % 3);
    const ShardOptions arithmetic{.precision = precision,
                                  .half_grads = precision == Precision::bf16 && draw() % 2 == 0};
    Problem problem = gpt_problem();
    problem.parts = split_batch(1 + draw() % 9, 2);
    problem.parts.at(draw() % problem.parts.size()).weight = static_cast<double>(draw() % 2);
    const Numbers expected = solve_on_ranks(problem, how, 1, 0, arithmetic);

    ShardOptions sharding = arithmetic;
    sharding.offload = draw() % 2 == 0 ? folder.path() : "";
    sharding.bucket_bytes = 256 + draw() % 20000;
    sharding.overlap = static_cast<Overlap>(draw() % 3);
    problem.model = gpt_problem(draw() % 2 == 0).model;
    const auto world = static_cast<int>(1 + draw() % 4);
    const auto stage = static_cast<int>(draw() % 4);
    CAPTURE(trial, world, stage);
    CHECK(bits_of(solve_on_ranks(problem, how, world, stage, sharding)) == bits_of(expected));
  }
}

TEST_CASE("no_sync changes only the rounding") {
  const Method sgd = method<SGD>({.lr = 0.1});
  const Problem problem{.clip = 0.5};
  const int world = GENERATE(2, 4);
  const int stage = GENERATE(0, 1, 2, 3);
  CHECK(distance(solve_on_ranks(problem, sgd, world, stage, {.no_sync = true}),
                 solve_alone(problem, sgd)) < 1e-12);
}

}  // namespace lockstep::testing
