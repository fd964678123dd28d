// Islands give the same bits on any ranks, however they are dealt, and send once a step.

#include <algorithm>
#include <cmath>

#include "dist/islands.hpp"
#include "lockstep/comm/mesh.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing {

TEST_CASE("each island's gradients are added first, and then the islands in order") {
  // In float64 1e16 + 1 is 1e16, so the result shows the order: 0 + 2 + 4 here, but 5 in a row.
  const Numbers terms{1e16, 1, 4, -1e16, 1, 0, 0, 0};
  const int world = GENERATE(1, 2, 3, 4);
  const auto seen = results_of(world, [&](TestComm& comm) {
    Weights model({0});
    ShardedOptimizer<SGD> optimizer(2, model, comm, {.lr = 8}, {.islands = 3});
    accumulate(model, split_batch(8, 1),
               [&](const MicroBatch& part) { return model(doubles({1}, {terms[part.begin]})); });
    optimizer.step();
    return weights_of({model.w}, optimizer);
  });
  CHECK(seen == std::vector(world, Numbers{-6}));
}

TEST_CASE("evaluate counts each micro-batch once, whichever teams there are") {
  const int world = GENERATE(1, 3, 4);
  const auto seen = results_of(world, [&](TestComm& comm) {
    Weights model({1});
    const ShardedOptimizer<SGD> optimizer(3, model, comm, {}, {.islands = 2});
    return Numbers{evaluate(model, split_batch(7, 1), [&](const MicroBatch& part) {
      return model(doubles({1}, {static_cast<double>(part.end)}));
    })};
  });
  CHECK(seen == std::vector(world, Numbers{4}));
}

TEST_CASE("one island, or one for each micro-batch, gives the bits of a plain loop") {
  const Method adam = method<AdamW>({.lr = 0.01});
  const std::size_t islands = GENERATE(1, 6, 9);
  check_everywhere(gpt_problem(), adam, solve_alone(gpt_problem(), adam), {2},
                   {.islands = islands});
}

TEST_CASE("islands give the same bits at any world and stage, compressed or not") {
  const ShardOptions sharding{.islands = GENERATE(std::size_t{2}, std::size_t{4}),
                              .compress = GENERATE(false, true)};
  const Method sgd = method<SGD>({.lr = 0.1});
  const Numbers expected = solve_on_ranks(gpt_problem(), sgd, 1, 0, sharding);
  const double rounding = distance(expected, solve_alone(gpt_problem(), sgd));
  CHECK(rounding > 0);
  CHECK(rounding < (sharding.compress ? 5e-3 : 1e-5));
  check_everywhere(gpt_problem(), sgd, expected, {2, 3, 4}, sharding);
}

TEST_CASE("islands keep their bits when some ranks or islands have no micro-batch") {
  const ShardOptions sharding{.islands = GENERATE(std::size_t{2}, std::size_t{5}),
                              .compress = GENERATE(false, true)};
  Problem problem = gpt_problem();
  problem.parts = split_batch(6, 2);
  const Method sgd = method<SGD>({.lr = 0.1});
  check_everywhere(problem, sgd, solve_on_ranks(problem, sgd, 1, 0, sharding), {4}, sharding);
}

TEST_CASE("islands keep their bits with offload, 16-bit gradients and every optimizer") {
  const TempFolder folder;
  for (const Method& how : {method<AdamW8>({.lr = 0.01}), method<Adafactor>()}) {
    for (ShardOptions sharding :
         {ShardOptions{.islands = 2, .compress = true},
          ShardOptions{.precision = Precision::bf16, .half_grads = true, .islands = 3}}) {
      const Numbers expected = solve_on_ranks(gpt_problem(), how, 1, 0, sharding);
      sharding.offload = folder.path();
      CHECK(bits_of(solve_on_ranks(gpt_problem(), how, 4, 3, sharding)) == bits_of(expected));
    }
  }
}

TEST_CASE("islands keep their bits in a pipeline, and in teams that a shard size sets") {
  const ShardOptions sharding{.islands = 4, .compress = GENERATE(false, true)};
  const MeshShape shape = GENERATE(MeshShape{.pipeline = 2}, MeshShape{.shard_size = 2});
  const Problem problem = gpt_problem();
  const auto seen = results_of(4, [&](TestComm& comm) {
    manual_seed(0);
    const auto model = problem.model();
    ShardedOptimizer<SGD> optimizer(3, *model, Mesh(comm, shape), {.lr = 0.1}, sharding);
    return solve(problem, *model, optimizer);
  });
  CHECK(bits_of(seen[3]) ==
        bits_of(solve_on_ranks(problem, method<SGD>({.lr = 0.1}), 1, 0, sharding)));
}

TEST_CASE("moving islands between teams changes no bit") {
  const ShardOptions sharding{.islands = 4, .compress = GENERATE(false, true)};
  const Method adam = method<AdamW>({.lr = 0.01});
  const Numbers expected = solve_on_ranks(gpt_problem(), adam, 1, 0, sharding);
  CHECK(bits_of(solve_with_moves(gpt_problem(), adam, sharding)) == bits_of(expected));
}

TEST_CASE("a step's traffic between islands does not grow with its micro-batches") {
  const std::size_t micro_batches = GENERATE(2, 12);
  const int stage = GENERATE(0, 3);
  const bool compress = GENERATE(false, true);
  const auto sent = results_of(2, [&](TestComm& comm) {
    Weights model(Numbers(1024, 1), DType::float32);
    ShardedOptimizer<SGD> optimizer(stage, model, comm, {}, {.islands = 2, .compress = compress});
    const std::size_t before = comm.bytes_sent();
    accumulate(model, split_batch(micro_batches, 1),
               [&](const MicroBatch& part) { return model(noise({1024}, part.begin)); });
    optimizer.step();
    return std::vector{comm.bytes_sent() - before};
  });
  // Half of the floats go to their owner, and the other half come back; or a byte each, and 4
  // scales.
  CHECK(sent == std::vector(2, std::vector<std::size_t>{compress ? 1024U + 16 : 4096U}));
}

TEST_CASE("what int8 rounds away is sent in later steps") {
  // The scale is 1, so 0.25 rounds to 0, and goes out as a 1 in every fourth step.
  const auto seen = results_of(1, [&](TestComm& comm) {
    Weights model({0, 0}, DType::float32);
    ShardedOptimizer<SGD> optimizer(0, model, comm, {.lr = 1}, {.islands = 1, .compress = true});
    Numbers small;
    for (int step = 0; step < 8; ++step) {
      accumulate(model, split_batch(1, 1), [&](const MicroBatch&) {
        return model(doubles({2}, {127, 0.25}));
      });
      optimizer.step();
      small.push_back(model.w.to_vector()[1]);
    }
    return small;
  });
  CHECK(seen[0] == Numbers{0, 0, -1, -1, -1, -1, -2, -2});
}

TEST_CASE("a gradient that is not finite reaches every rank in int8, and spoils no later step") {
  const auto seen = results_of(2, [&](TestComm& comm) {
    Weights model({0, 0}, DType::float32);
    ShardedOptimizer<SGD> optimizer(0, model, comm, {}, {.islands = 2, .compress = true});
    Numbers norms;
    for (const double term : {HUGE_VAL, 127.0}) {
      accumulate(model, split_batch(2, 1), [&](const MicroBatch& part) {
        return model(doubles({2}, {part.begin == 1 ? term : 127, 0}));
      });
      const double norm = optimizer.clip_grad_norm(HUGE_VAL);
      norms.push_back(std::isfinite(norm) ? norm : -1);
    }
    return norms;
  });
  CHECK(seen == std::vector(2, Numbers{-1, 127}));
}

TEST_CASE("a second model's gradients add up over steps and islands, whichever teams reach it") {
  const int world = GENERATE(1, 2, 4);
  const std::size_t islands = GENERATE(2, 3);
  const auto seen = results_of(world, [&](TestComm& comm) {
    Weights model({0});
    Weights critic({0});
    ShardedOptimizer<SGD> optimizer(2, model, comm, {}, {.islands = islands});
    ShardedOptimizer<SGD> other(2, critic, comm, {.lr = 1}, {.islands = islands});
    for (int step = 0; step < 2; ++step) {
      accumulate(model, split_batch(4, 1), [&](const MicroBatch& part) {
        const Tensor own = model(doubles({1}, {1}));
        return part.begin % islands == 1 ? own + critic(doubles({1}, {6})) : own;
      });
    }
    other.step();
    return weights_of({critic.w}, other);
  });
  CHECK(seen == std::vector(world, Numbers{islands == 2 ? -6.0 : -3.0}));
}

TEST_CASE("the residual of a parameter that no island uses waits for its next gradient") {
  const auto seen = results_of(1, [&](TestComm& comm) {
    Weights model({0, 0}, DType::float32);
    ShardedOptimizer<SGD> optimizer(0, model, comm, {.lr = 1}, {.islands = 1, .compress = true});
    for (const double small : {0.375, 0.0, 0.375}) {
      accumulate(model, split_batch(1, 1), [&](const MicroBatch&) {
        return small == 0 ? Tensor::zeros({}) : model(doubles({2}, {127, small}));
      });
      optimizer.step();
    }
    return model.w.to_vector();
  });
  CHECK(seen[0] == Numbers{-254, -1});
}

TEST_CASE("a step whose loss throws leaves no trace in the next") {
  const bool compress = GENERATE(false, true);
  const Method adam = method<AdamW>({.lr = 0.01});
  const ShardOptions sharding{.islands = 2, .compress = compress};
  CHECK(bits_of(solve_with_throws(gpt_problem(), adam, sharding)) ==
        bits_of(solve_on_ranks(gpt_problem(), adam, 1, 0, sharding)));
}

TEST_CASE("what islands cannot do is refused by name") {
  const auto refusal = [](const ShardOptions& sharding) {
    return try_on_ranks(gpt_problem(), method<SGD>(), 2, 0, sharding).errors[0];
  };
  CHECK_THAT(refusal({.compress = true}), contains("compress needs islands"));
  CHECK_THAT(refusal({.no_sync = true, .islands = 2}), contains("give either it or islands"));
  CHECK_THAT(refusal({.islands = 5000}), contains("islands is 5000"));
  const auto by_hand = outcome_of(2, [](TestComm& comm) {
    Weights model({0}, DType::float32);
    ShardedOptimizer<SGD> optimizer(0, model, comm, {}, {.islands = 2, .compress = true});
    model(doubles({1}, {1})).backward();
    optimizer.step();
  });
  CHECK_THAT(by_hand.errors[0], contains("compress needs accumulate"));
}

}  // namespace lockstep::testing
