// What a sharded model can do apart from one optimizer. Each program also runs on one thread with
// no Comm, and that is the reference.

#include <future>

#include "dist/programs.hpp"

namespace lockstep::testing {
namespace {

double one_step(Module& model, std::size_t step) {
  return accumulate(model, split_batch(9, 2),
                    [&](const MicroBatch& part) { return regression_loss(model, step, part); });
}

/// Takes the 2 outputs of a `Perceptron`.
struct Critic : Sequential {
  Critic() {
    add<Linear>(2, 5);
    add<Tanh>();
    add<Linear>(5, 1);
    to(DType::float64);
  }
};

/// Its second branch runs on another thread, between ops on the caller's.
struct Forked : Module {
  Linear& first = add_module<Linear>("first", 3, 2);
  Linear& second = add_module<Linear>("second", 2, 2);
  std::launch policy = std::launch::async;
  bool layer_in_branch = false;
  Forked() { to(DType::float64); }

  Tensor forward(const Tensor& input) override {
    const Tensor x = tanh(tanh(first(input)));
    const auto branch = [&] { return layer_in_branch ? second(x) : tanh(x * 2); };
    const Tensor side = std::async(policy, branch).get();
    return layer_in_branch ? side * side : second(side);
  }
};

}  // namespace

TEST_CASE("any ordinary optimizer steps a sharded model to one thread's bits") {
  // The last two need the shards cut at blocks and at rows, which `shard` could not know.
  for (const Method& how : {method<AdamW>(), method<AdamW8>(), method<Adafactor>()}) {
    check_program({3}, [&](Ranked& ranked) {
      const Problem problem = gpt_problem();
      const auto model = problem.model();
      const auto sharded = ranked.shard(*model);
      return solve(problem, *model, *how.plain(*model));
    });
  }
}

TEST_CASE("cutting the shards anew keeps the master weights") {
  const Method adam = method<AdamW8>({.lr = 0.01});
  const TempFolder folder;
  const ShardOptions options{.precision = Precision::bf16, .offload = folder.path()};
  const int stage = GENERATE(1, 3);
  const auto seen = results_of(3, [&](TestComm& comm) {
    manual_seed(0);
    const auto model = gpt_problem().model();
    const ShardedModel sharded = shard(*model, comm, {.stage = stage, .options = options});
    return bits_of(solve(gpt_problem(), *model, *adam.plain(*model)));
  });
  CHECK(seen == std::vector(3, bits_of(solve_on_ranks(gpt_problem(), adam, 1, 0, options))));
}

TEST_CASE("a sharded model is evaluated with no optimizer") {
  check_program({3}, [](Ranked& ranked) {
    Perceptron model;
    const auto sharded = ranked.shard(model);
    return Numbers{evaluate(model, split_batch(9, 2), [&](const MicroBatch& part) {
      return regression_loss(model, 0, part);
    })};
  });
}

TEST_CASE("two optimizers share a model, and each clips and steps its own parameters") {
  check_program({2, 3}, [](Ranked& ranked) {
    Perceptron model;
    const auto sharded = ranked.shard(model);
    const std::vector<Parameter> all = model.parameters();
    Adafactor matrices({all[0], all[2]});
    SGD vectors({all[1], all[3]}, {.lr = 0.1, .momentum = 0.9});
    Numbers log;
    for (std::size_t step = 0; step < 3; ++step) {
      log.push_back(one_step(model, step));
      log.push_back(matrices.clip_grad_norm(0.05));
      log.push_back(matrices.clip_grad_norm(100));
      matrices.step();
      matrices.zero_grad();
      log.push_back(vectors.clip_grad_norm(0.01));
      vectors.step();
    }
    return joined(log, all_weights(model));
  });
}

TEST_CASE("two optimizers halve the loss scale once for one overflow") {
  const auto seen = results_of(2, [](TestComm& comm) {
    Sequential model;
    const Linear& layer = model.add<Linear>(1, 1);
    const ShardedModel sharded =
        shard(model, comm, {.options = {.precision = Precision::fp16, .half_grads = true}});
    SGD first({layer.weight});
    SGD second({layer.bias});
    (sum(model(Tensor::full({1, 1}, 1))) * 100).backward();
    return Numbers{first.step() ? 1.0 : 0.0, second.step() ? 1.0 : 0.0, second.loss_scale()};
  });
  CHECK(seen == std::vector(2, Numbers{0, 0, 32768}));
}

TEST_CASE("layers are frozen and unfrozen in the middle of a run, and keep Adam's state") {
  check_program({2, 3}, [](Ranked& ranked) {
    Perceptron model;
    const std::vector<Parameter> all = model.parameters();
    all[0].freeze();
    all[3].freeze();
    const auto sharded = ranked.shard(model);
    AdamW optimizer(model, {.lr = 0.05});
    Numbers log;
    // A bit for each parameter that is frozen.
    for (const unsigned frozen : {0b1001U, 0b0000U, 0b0011U, 0b0011U, 0b1111U, 0b0100U, 0b0000U}) {
      for (std::size_t index = 0; index < all.size(); ++index) {
        all[index].freeze((frozen >> index & 1U) != 0);
      }
      log.push_back(one_step(model, log.size()));
      log.push_back(optimizer.clip_grad_norm(0.5));
      optimizer.step();
    }
    return joined(log, all_weights(model));
  });
}

TEST_CASE("freezing a module frees its gradients, and unfreezing brings them back") {
  const auto seen = results_of(2, [](TestComm& comm) {
    Sequential model;
    const Linear& first = model.add<Linear>(3, 4);  // 16 parameters.
    model.add<Linear>(4, 2);                        // 10.
    model.to(DType::float64);
    const ShardedModel sharded = shard(model, comm);
    std::vector<std::size_t> elements;
    for (const bool frozen : {false, true, false}) {
      first.freeze(frozen);
      one_step(model, 0);
      elements.push_back(sharded.memory_bytes().grads / sizeof(double));
    }
    return elements;
  });
  CHECK(seen == std::vector(2, std::vector<std::size_t>{13, 5, 13}));
}

TEST_CASE("a loss calls a sharded teacher and critic, with 5 micro-batches on 3 ranks") {
  const ShardOptions options{.overlap = GENERATE(Overlap::off, Overlap::on)};
  const auto program = [](Ranked& ranked) {
    Perceptron student;
    Perceptron teacher;
    Critic critic;
    teacher.freeze();
    const std::array sharded{ranked.shard(student), ranked.shard(teacher), ranked.shard(critic)};
    SGD student_optimizer(student, {.lr = 0.1});
    SGD critic_optimizer(critic, {.lr = 0.1});
    Numbers log;
    for (std::size_t step = 0; step < 3; ++step) {
      log.push_back(accumulate(student, split_batch(9, 2), [&](const MicroBatch& part) {
        const Tensor x = rows_of(step, part, 3);
        const Tensor y = student(x);
        return mse_loss(y, teacher(x)) + mean(critic(y));
      }));
      student_optimizer.step();
      // The critic's gradients are never zeroed, so each step's mean is added to the last.
      log.push_back(critic_optimizer.clip_grad_norm(0.3));
      critic_optimizer.step();
    }
    return joined(log, joined(all_weights(student), all_weights(critic)));
  };
  check_program({3}, program, options);
}

TEST_CASE("a parameter that accumulate was not given has the mean added to its gradient") {
  Weights given({0});
  Weights other({0});
  other(doubles({1}, {10})).backward();
  accumulate(given, {{0, 1, 1}, {1, 4, 3}}, [&](const MicroBatch& part) {
    const Tensor x = doubles({1}, {part.begin == 0 ? 2.0 : 6.0});
    return given(x) + other(x);
  });
  CHECK(given.w.grad().item() == 5);
  CHECK(other.w.grad().item() == 15);
}

TEST_CASE("a gradient from a step that is sharded otherwise than its model cannot be stepped") {
  const bool step_is_sharded = GENERATE(true, false);
  const auto outcome = outcome_of(2, [&](TestComm& comm) {
    Weights given({0});
    Weights other({0});
    const ShardedModel sharded = shard(step_is_sharded ? given : other, comm);
    accumulate(given, split_batch(2, 1), [&](const MicroBatch&) {
      return given(doubles({1}, {1})) + other(doubles({1}, {1}));
    });
    SGD(other).step();
  });
  check_all_failed(outcome, {step_is_sharded ? "w is not sharded, but" : "w is sharded, but",
                             "Shard both models"});
}

TEST_CASE("an unsharded model in a sharded step is fine once zeroed, or averaged by hand") {
  const bool by_hand = GENERATE(true, false);
  const auto seen = results_of(2, [&](TestComm& comm) {
    Weights given({0});
    Weights other({0});
    const ShardedModel sharded = shard(given, comm);
    accumulate(given, split_batch(2, 1), [&](const MicroBatch& part) {
      const Tensor x = doubles({1}, {part.begin == 0 ? 2.0 : 6.0});
      return given(x) + other(x);
    });
    SGD(given, {.lr = 1}).step();
    if (by_hand) {
      comm.all_reduce(other.w.grad().mutable_values<double>());
      other.w.grad().mutable_values<double>()[0] /= 2;
    } else {
      other.zero_grad();
      other(doubles({1}, {4})).backward();
    }
    SGD(other, {.lr = 1}).step();
    return Numbers{sharded.weights(given.w).item(), other.w.item()};
  });
  CHECK(seen == std::vector(2, Numbers{-4, -4}));
}

TEST_CASE("one accumulate and one optimizer train two sharded models together") {
  check_program({3}, [](Ranked& ranked) {
    Perceptron body;
    Critic head;
    const std::array sharded{ranked.shard(body), ranked.shard(head)};
    std::vector<Parameter> both = body.parameters();
    std::ranges::copy(head.parameters(), std::back_inserter(both));
    SGD optimizer(both, {.lr = 0.1});
    Numbers log;
    for (std::size_t step = 0; step < 2; ++step) {
      accumulate(both, split_batch(9, 2),
                 [&](const MicroBatch& part) { return mean(head(body(rows_of(step, part, 3)))); });
      log.push_back(optimizer.clip_grad_norm(0.1));
      optimizer.step();
    }
    return joined(log, joined(all_weights(body), all_weights(head)));
  });
}

TEST_CASE("a generator's forward pass waits while its critic is stepped by hand") {
  check_program({2}, [](Ranked& ranked) {
    Perceptron generator;
    Critic critic;
    const std::array sharded{ranked.shard(generator), ranked.shard(critic)};
    SGD generator_optimizer(generator, {.lr = 0.1});
    SGD critic_optimizer(critic, {.lr = 0.1});
    for (std::size_t step = 0; step < 2; ++step) {
      critic_optimizer.zero_grad();
      const Tensor real = mean(critic(noise({4, 2}, step)));
      const Tensor fake = generator(noise({4, 3}, step + 9));
      (mean(critic(fake.detach())) - real).backward();
      critic_optimizer.step();
      generator_optimizer.zero_grad();
      mean(critic(fake)).backward();
      generator_optimizer.step();
    }
    return joined(all_weights(generator), all_weights(critic));
  });
}

TEST_CASE("a layer is called by hand, and then accumulate has an idle rank") {
  const auto program = [](Ranked& ranked) {
    Sequential model;
    Linear& first = model.add<Linear>(3, 4);
    model.add<Linear>(4, 2);
    model.to(DType::float64);
    const auto sharded = ranked.shard(model);
    SGD optimizer(model, {.lr = 0.1});
    Numbers log;
    for (std::size_t step = 0; step < 3; ++step) {
      log.push_back(sum(first(noise({1, 3}, 0))).item());  // This prefetches the second layer.
      accumulate(model, split_batch(4, 2),
                 [&](const MicroBatch& part) { return regression_loss(model, step, part); });
      optimizer.step();
    }
    return joined(log, all_weights(model));
  };
  check_program({3}, program, {.overlap = Overlap::on});
}

TEST_CASE("zeroing one gradient between accumulate and step leaves the others' bits") {
  check_program({1, 3}, [](Ranked& ranked) {
    Perceptron model;
    const auto sharded = ranked.shard(model);
    SGD optimizer(model, {.lr = 0.1, .weight_decay = 0.1});
    Numbers log;
    for (std::size_t step = 0; step < 3; ++step) {
      one_step(model, step);
      model.parameters()[1].zero_grad();
      log.push_back(optimizer.clip_grad_norm(100));
      optimizer.step();
    }
    return joined(log, all_weights(model));
  });
}

TEST_CASE("a branch under std::async gives the gradients that it does on the rank's thread") {
  const auto problem = [](std::launch policy, bool layer_in_branch) {
    return Problem{.model = [=] {
      auto model = std::make_unique<Forked>();
      model->policy = policy;
      model->layer_in_branch = layer_in_branch;
      return model;
    }};
  };
  const Method sgd = method<SGD>({.lr = 0.1});
  for (const bool layer_in_branch : {false, true}) {
    const Numbers expected = solve_alone(problem(std::launch::deferred, layer_in_branch), sgd);
    const Problem forked = problem(std::launch::async, layer_in_branch);
    CHECK(bits_of(solve_alone(forked, sgd)) == bits_of(expected));
    CHECK(bits_of(solve_on_ranks(forked, sgd, 2, layer_in_branch ? 0 : 3)) == bits_of(expected));
  }
  check_all_failed(try_on_ranks(problem(std::launch::async, true), sgd, 2, 3),
                   {"second was called on another thread", "rank's own thread"});
}

TEST_CASE("changing an input between forward and backward is an error on every rank") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    Perceptron model;
    const ShardedModel sharded = shard(model, comm);
    accumulate(model, split_batch(2, 1), [&](const MicroBatch& part) {
      const Tensor x = noise({1, 3}, 0);
      Tensor loss = mean(model(x));
      if (part.begin == 1) {
        x.mutable_values<double>()[0] = 0;
      }
      return loss;
    });
  });
  check_all_failed(outcome, {"of shape [1, 3] was changed after forward saved it", "copy()"});
}

}  // namespace lockstep::testing
