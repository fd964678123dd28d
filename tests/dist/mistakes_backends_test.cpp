// A training program's mistakes give every rank an error that names them.

#include "dist/problem.hpp"

namespace lockstep::testing {

TEST_CASE("models of different shapes are an error on every rank") {
  const int stage = GENERATE(0, 3);
  const auto outcome = outcome_of(3, [&](TestComm& comm) {
    Sequential model;
    model.add<Linear>(comm.rank() == 2 ? 3 : 4, comm.rank() == 2 ? 4 : 3, false);
    const ShardedOptimizer<SGD> optimizer(stage, model, comm);
  });
  check_all_failed(
      outcome, {"ranks 0 and 1", "rank 2", "0.weight", "[3, 4]", "[4, 3]", "mistakes_backends"});
}

TEST_CASE("different frozen parameters or stages are an error on every rank") {
  check_all_failed(outcome_of(2,
                              [](TestComm& comm) {
                                Perceptron model;
                                model.parameters().back().freeze(comm.rank() == 1);
                                const DDP ddp(model, comm);
                              }),
                   {"2.bias", "frozen"});
  check_all_failed(outcome_of(2,
                              [](TestComm& comm) {
                                Perceptron model;
                                const ShardedOptimizer<SGD> optimizer(1 + comm.rank(), model, comm);
                              }),
                   {"stage = 1", "stage = 2"});
}

TEST_CASE("backward inside the loss function of accumulate is an error that says so") {
  const int stage = GENERATE(0, 1, 2, 3);
  const auto outcome = outcome_of(2, [&](TestComm& comm) {
    Perceptron model;
    const ShardedOptimizer<SGD> optimizer(stage, model, comm);
    accumulate(model, split_batch(3, 1), [&](const MicroBatch& part) {
      Tensor loss = Problem{}.loss(model, 0, part);
      loss.backward();
      return loss;
    });
  });
  check_all_failed(outcome, {"inside the loss function", "Return the loss"});
}

TEST_CASE("different learning rates are an error on every rank") {
  const int stage = GENERATE(0, 1, 2, 3);
  const auto outcome = outcome_of(3, [&](TestComm& comm) {
    Perceptron model;
    ShardedOptimizer<AdamW> optimizer(stage, model, comm, {.lr = 0.5});
    solve({.steps = 1}, model, optimizer);
    optimizer.set_lr(comm.rank() == 1 ? 0.25 : 0.5);
    solve({.steps = 1}, model, optimizer);
  });
  check_all_failed(outcome, {"ranks 0 and 2", "rank 1", "lr = 0.5", "lr = 0.25"});
}

TEST_CASE("different learning rates under DDP are an error on every rank") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    Perceptron model;
    DDP ddp(model, comm);
    SGD optimizer(ddp, {.lr = 1.0 + comm.rank()});
    solve({}, ddp, optimizer);
  });
  check_all_failed(outcome, {"rank 0", "rank 1", "lr = 1", "lr = 2"});
}

TEST_CASE("one rank's extra step is an error on every rank") {
  const int stage = GENERATE(0, 1, 2, 3);
  const ShardOptions sharding{.overlap = GENERATE(Overlap::off, Overlap::on)};
  const auto outcome = outcome_of(3, [&](TestComm& comm) {
    Perceptron model;
    ShardedOptimizer<SGD> optimizer(stage, model, comm, {}, sharding);
    for (int step = 0; step < (comm.rank() == 1 ? 3 : 2); ++step) {
      optimizer.zero_grad();
      regression_loss(model, 0, {0, 2}).backward();
      optimizer.step();
    }
  });
  check_all_failed(outcome, {"rank 1", "returned"});
}

TEST_CASE("a loss that throws on one rank gives the others its rank and cause") {
  const int stage = GENERATE(0, 1, 2, 3);
  const ShardOptions sharding{.bucket_bytes = 64, .overlap = GENERATE(Overlap::off, Overlap::on)};
  const Problem problem{.loss = [](Module& model, std::size_t step, const MicroBatch& part) {
    Tensor loss = regression_loss(model, step, part);
    if (step == 1 && part.begin == 8) {
      throw std::runtime_error("sample 8 is corrupt");
    }
    return loss;
  }};
  const auto outcome = try_on_ranks(problem, method<SGD>(), 3, stage, sharding);
  check_all_failed(outcome, {"sample 8 is corrupt"});
  CHECK_THAT(outcome.errors[0], contains("rank 1"));
  CHECK_THAT(outcome.errors[2], contains("rank 1"));
}

TEST_CASE("a rank that catches its exception and goes to a barrier is an error on every rank") {
  const int stage = GENERATE(0, 3);
  const auto outcome = outcome_of(2, [&](TestComm& comm) {
    Perceptron model;
    ShardedOptimizer<SGD> optimizer(stage, model, comm);
    try {
      sum(model(noise({2, comm.rank() == 1 ? std::size_t{9} : std::size_t{3}}, 0))).backward();
      optimizer.step();
    } catch (const Error&) {
      comm.barrier();
    }
  });
  check_all_failed(outcome, {"rank 0", "rank 1", "barrier"});
}

TEST_CASE("different micro-batches are an error on every rank") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    Perceptron model;
    ShardedOptimizer<SGD> optimizer(2, model, comm);
    solve({.parts = split_batch(8 + comm.rank(), 5)}, model, optimizer);
  });
  check_all_failed(outcome, {"samples 5 to 8", "samples 5 to 9"});
}

TEST_CASE("misuse of one rank's model or optimizer names the remedy") {
  const auto check = [](const std::string& phrase,
                        const std::function<void(Perceptron&, TestComm&)>& program) {
    check_all_failed(outcome_of(2,
                                [&](TestComm& comm) {
                                  Perceptron model;
                                  program(model, comm);
                                }),
                     {phrase});
  };
  check("Call sync_grads()", [](Perceptron& model, TestComm& comm) {
    DDP ddp(model, comm);
    SGD optimizer(ddp);
    regression_loss(ddp, 0, {0, 2}).backward();
    optimizer.step();
  });
  check("Use one or the other", [](Perceptron& model, TestComm& comm) {
    DDP ddp(model, comm);
    const ZeroOptimizer<SGD, 1> optimizer(ddp, comm);
  });
  check("Shard it too", [](Perceptron& model, TestComm& comm) {
    ZeroOptimizer<SGD, 2> optimizer(model, comm);
    optimizer.add_group(Perceptron().parameters(), {});
  });
  check("Shard it too, or freeze it", [](Perceptron& model, TestComm& comm) {
    const ZeroOptimizer<SGD, 2> optimizer({model.parameters().front()}, comm);
    accumulate(model, {}, {});
  });
  check("and before backward", [](Perceptron& model, TestComm& comm) {
    const ShardedModel sharded = shard(model, comm);
    regression_loss(model, 0, {0, 2}).backward();
    const AdamW8 late(sharded);
  });
  check("no longer sharded", [](Perceptron& model, TestComm& comm) {
    ShardedModel sharded = shard(model, comm);
    sharded.unshard();
    sharded.gather();
  });
  check("parameter 0.weight is resharded", [](Perceptron& model, TestComm& comm) {
    const ZeroOptimizer<SGD, 3> optimizer(model, comm);
    model.parameters().front().to_vector();
  });
  check("cannot convert parameter 0.weight", [](Perceptron& model, TestComm& comm) {
    const ZeroOptimizer<SGD, 1> optimizer(model, comm);
    model.to(DType::float32);
  });
  check("needs a float32 model", [](Perceptron& model, TestComm& comm) {
    const ZeroOptimizer<SGD, 1> optimizer(model, comm, {}, {.precision = Precision::bf16});
  });
  check("half_grads needs", [](Perceptron& model, TestComm& comm) {
    const ZeroOptimizer<SGD, 1> optimizer(model, comm, {}, {.half_grads = true});
  });
  check("bucket_bytes is 0",
        [](Perceptron& model, TestComm& comm) { const DDP ddp(model, comm, {.bucket_bytes = 0}); });
  check("Use ShardedOptimizer", [](Perceptron& model, TestComm& comm) {
    const DDP ddp(model, comm, {.precision = Precision::bf16});
  });
  check("weight -1", [](Perceptron& model, TestComm& comm) {
    ZeroOptimizer<SGD, 1> optimizer(model, comm);
    solve({.parts = {{0, 2, -1}}}, model, optimizer);
  });
}

}  // namespace lockstep::testing
