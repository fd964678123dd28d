// Trained weights outlive the optimizer, the sharded model and the ranks.

#include "dist/programs.hpp"

namespace lockstep::testing {
namespace {

const Method lasting_adam = method<AdamW>({.lr = 0.01});

/// The values that the model's parameters give to anyone who reads them.
Numbers read_directly(const Module& model) {
  Numbers all;
  for (const Parameter& parameter : model.parameters()) {
    all = joined(all, parameter.to_vector());
  }
  return all;
}

/// Trains `model` with an optimizer that is gone afterwards, and returns the weights that it had.
Numbers train_and_forget(Module& model, TestComm& comm, const Sharding& sharding) {
  const auto optimizer = lasting_adam.sharded(sharding.stage, model, comm, sharding.options);
  solve(gpt_problem(), model, *optimizer);
  return weights_of(model.parameters(), *optimizer);
}

/// Each way of sharding in which a rank lacks some of the weights, or some of their precision.
std::vector<Sharding> partial_shardings(const TempFolder& folder) {
  const ShardOptions narrow{.precision = Precision::bf16};
  return {{3, {}}, {0, narrow}, {2, narrow}, {3, narrow}, {3, {.offload = folder.path()}}};
}

}  // namespace

TEST_CASE("after its optimizer is destroyed, a model is read, called and sharded again") {
  const TempFolder folder;
  for (const Sharding& sharding : partial_shardings(folder)) {
    CAPTURE(sharding.stage);
    const auto matches = results_of(3, [&](TestComm& comm) {
      const auto model = gpt_problem().model();
      const Numbers trained = train_and_forget(*model, comm, sharding);
      std::vector<int> same;
      {
        const ShardedModel again = shard(*model, comm, {.stage = 2});
        same.push_back(bits_of(all_weights(again)) == bits_of(trained));
      }
      const Numbers retrained = train_and_forget(*model, comm, sharding);
      same.push_back(retrained != trained);
      same.push_back(std::isfinite(language_loss(*model, 0, {0, 1}).item()));
      same.push_back(bits_of(read_directly(*model)) == bits_of(retrained));
      return same;
    });
    CHECK(matches == std::vector(3, std::vector(4, 1)));
  }
}

TEST_CASE("the one rank that keeps its model has all the weights after launch") {
  const TempFolder folder;
  const int world = GENERATE(1, 3);
  for (const Sharding& sharding : partial_shardings(folder)) {
    CAPTURE(world, sharding.stage);
    std::unique_ptr<Module> kept;
    const auto trained = results_of(world, [&](TestComm& comm) {
      auto model = gpt_problem().model();
      Numbers weights = train_and_forget(*model, comm, sharding);
      if (comm.rank() == world - 1) {
        kept = std::move(model);
      }
      Perceptron another;  // Sharding it must not free the first model's shards.
      const ShardedModel sharded = shard(another, comm);
      return weights;
    });
    if (kept) {  // Under MPI, only one process has it.
      CHECK(bits_of(read_directly(*kept)) == bits_of(trained.front()));
    }
  }
}

TEST_CASE("a sharded model that outlives launch becomes an ordinary one") {
  manual_seed(0);
  const Numbers expected = read_directly(Perceptron());
  std::array<std::unique_ptr<Module>, 2> models;
  std::array<std::unique_ptr<ShardedModel>, 2> sharded;
  results_of(2, [&](TestComm& comm) {
    manual_seed(0);
    models.at(comm.rank()) = std::make_unique<Perceptron>();
    sharded.at(comm.rank()) = std::make_unique<ShardedModel>(*models.at(comm.rank()), comm);
  });
  for (const auto& model : sharded) {
    if (model) {
      CHECK(bits_of(read_directly(*model)) == bits_of(expected));
      CHECK_THROWS_WITH(model->sync_grads(), contains("its ranks have ended"));
    }
  }
}

TEST_CASE("unshard gives each rank the whole model, for use on its own") {
  const auto seen = results_of(3, [](TestComm& comm) {
    Weights model({1, 2, 3, 4});
    ShardedModel sharded = shard(model, comm);
    const Tensor forgotten = sharded(doubles({4}, {1, 1, 1, 1}));
    sharded.unshard();
    if (comm.rank() == 1) {
      SGD optimizer(model, {.lr = 1});
      model(doubles({4}, {1, 0, 0, 0})).backward();
      optimizer.step();
    }
    return model.w.to_vector();
  });
  CHECK(seen == std::vector<Numbers>{{1, 2, 3, 4}, {0, 2, 3, 4}, {1, 2, 3, 4}});
}

TEST_CASE("an optimizer keeps its model sharded, and shards that nobody can read are freed") {
  const auto seen = results_of(2, [](TestComm& comm) {
    std::vector<std::size_t> bytes;
    for (int time = 0; time < 3; ++time) {
      Perceptron model;
      const SGD optimizer(shard(model, comm));
      bytes.push_back(memory_usage().live.params);
    }
    return bytes;
  });
  CHECK(seen == std::vector(2, std::vector(3, 22 * sizeof(double))));
}

TEST_CASE("reading leftover shards on one rank is an error that says what works") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    Perceptron model;
    { const ZeroOptimizer<SGD, 3> optimizer(model, comm); }
    if (comm.rank() == 0) {
      read_directly(model);
    }
  });
  check_all_failed(outcome, {"parameter 0.weight", "read it on every rank, or after launch"});
}

TEST_CASE("weights that were in shards when the ranks failed are an error to read") {
  std::unique_ptr<Module> kept;
  const auto outcome = outcome_of(2, [&](TestComm& comm) {
    auto model = std::make_unique<Perceptron>();
    const ZeroOptimizer<SGD, 3> optimizer(*model, comm);
    if (comm.rank() == 0) {
      kept = std::move(model);
    }
    comm.barrier();
    throw Error("out of time");
  });
  check_all_failed(outcome, {"out of time"});
  if (kept) {
    CHECK_THROWS_WITH(read_directly(*kept), contains("its values are lost"));
  }
}

TEST_CASE("a model that is built before launch trains, unless ranks share it") {
  const Method sgd = method<SGD>({.lr = 0.1});
  const Numbers expected = solve_alone({}, sgd);
  manual_seed(0);
  Perceptron model;
  bool took_part = false;
  const auto train = [&](TestComm& comm) {
    Numbers result = solve({}, model, *sgd.sharded(3, model, comm, {}));
    took_part = true;
    return bits_of(result);
  };
#ifdef LOCKSTEP_TEST_MPI
  const int world = 3;  // Each process has its own.
#else
  const int world = 1;
  for (int trial = 0; trial < 10; ++trial) {
    check_all_failed(outcome_of(4, train), {"built before launch", "build the model inside"});
  }
#endif
  CHECK(results_of(world, train) == std::vector(world, bits_of(expected)));
  if (took_part) {
    CHECK(bits_of(read_directly(model)) == bits_of({expected.begin(), expected.begin() + 44}));
  }
}

TEST_CASE("ranks all read one frozen model that was built before launch") {
  manual_seed(0);
  const double expected = sum(Perceptron()(noise({2, 3}, 0))).item();
  manual_seed(0);
  Perceptron teacher;
  teacher.freeze();
  CHECK(results_of(4, [&](TestComm&) {
          return Numbers{sum(teacher(noise({2, 3}, 0))).item()};
        }) == std::vector(4, Numbers{expected}));
}

}  // namespace lockstep::testing
