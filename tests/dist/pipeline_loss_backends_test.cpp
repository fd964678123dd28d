// A user's loss function on a pipeline: the values that it sees, and the mistakes that it can make.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <optional>
#include <stdexcept>

#include "lockstep/comm/mesh.hpp"

#include "dist/programs.hpp"

namespace lockstep::testing::pipelines {

/// Runs a step of a `Perceptron` on a pipeline of two, with `loss`.
Outcome<std::string> step_with(
    const std::function<Tensor(Perceptron&, const MicroBatch&, int rank)>& loss) {
  return outcome_of(2, [&](TestComm& comm) {
    Perceptron model;
    const ShardedModel sharded = shard(model, Mesh(comm, {.pipeline = 2}));
    accumulate(model, split_batch(6, 2),
               [&](const MicroBatch& part) { return loss(model, part, comm.rank()); });
  });
}

TEST_CASE("a mistake in a pipeline is an error on every rank") {
  const auto plain = [](Perceptron& model, const MicroBatch& part) {
    return regression_loss(model, 0, part);
  };
  check_all_failed(step_with([&](Perceptron& model, const MicroBatch& part, int) {
                     return mse_loss(model(rows_of(0, part, 3)), rows_of(0, part, 5));
                   }),
                   {"mse_loss"});
  check_all_failed(step_with([&](Perceptron& model, const MicroBatch& part, int rank) {
                     return rank == 0 && part.begin == 4 ? throw std::runtime_error("no disk")
                                                         : plain(model, part);
                   }),
                   {"no disk"});
  check_all_failed(step_with([&](Perceptron& model, const MicroBatch& part, int rank) {
                     return rank == 0 && part.begin == 0 ? Tensor::zeros({}) : plain(model, part);
                   }),
                   {"the activations of micro-batch"});
  check_all_failed(step_with([&](Perceptron& model, const MicroBatch& part, int) {
                     return plain(model, part) + plain(model, part);
                   }),
                   {"called twice"});
  check_all_failed(step_with([&](Perceptron& model, const MicroBatch& part, int rank) {
                     const Tensor loss = plain(model, part);
                     return rank == 0 ? loss : loss + sum(model.parameters().front());
                   }),
                   {"0.weight is held by pipeline stage 0"});
  check_all_failed(step_with([&](Perceptron& model, const MicroBatch& part, int) {
                     model.set_recompute();
                     return plain(model, part);
                   }),
                   {"recomputed as a whole"});
  std::array<std::size_t, 2> cursors{};
  check_all_failed(step_with([&](Perceptron& model, const MicroBatch&, int rank) {
                     std::size_t& cursor = cursors.at(static_cast<std::size_t>(rank));
                     return forward_loss(model, rows_of(0, {cursor, cursor + 1}, 3),
                                         [&](const Tensor& output) {
                                           ++cursor;
                                           return mean(output);
                                         });
                   }),
                   {"different inputs for micro-batch 1"});
}

TEST_CASE("every stage runs the loss function to its end, with the values of one thread") {
  const std::string form = GENERATE("output", "forward_loss", "loss", "log_probs", "several calls");
  CAPTURE(form);
  const auto program = [&](TestComm* comm) {
    manual_seed(3);
    GPT2 model(dropping_gpt);
    std::optional<ShardedModel> sharded;
    if (comm != nullptr) {
      sharded.emplace(model, Mesh(*comm, {.pipeline = comm->size()}), Sharding{.stage = 3});
    }
    const auto loss_of = [&](const Tensor& ids) {
      const auto criterion = [&](const Tensor& logits) { return cross_entropy(logits, ids); };
      if (form == "output") {
        return criterion(model(ids));
      }
      if (form == "forward_loss") {
        return forward_loss(sharded ? static_cast<Module&>(*sharded) : model, ids, criterion);
      }
      if (form != "several calls") {
        return form == "loss" ? model.loss(ids, ids) : mean(model.log_probs(ids, ids));
      }
      Tensor reference;
      {
        const NoGrad no_grad;
        reference = model.log_probs(ids, ids);
      }
      return mse_loss(model.log_probs(ids, ids), reference);
    };
    Numbers seen;
    int cursor = 0;
    const auto loss = [&](const MicroBatch&) {
      try {
        Tensor result = loss_of(integers({1, 3}, {1, 7, cursor}));
        seen.push_back(result.item());
        ++cursor;
        return result;
      } catch (...) {
        return Tensor::zeros({});
      }
    };
    SGD optimizer(model, {.lr = 0.1});
    const double trained = accumulate(model, split_batch(5, 1), loss);
    optimizer.step();
    const double evaluated = evaluate(model, split_batch(5, 1), loss);
    return bits_of(joined(joined(seen, {trained, evaluated, static_cast<double>(cursor)}),
                          all_weights(model)));
  };
  const auto expected = program(nullptr);
  CHECK(expected.at(12) == bits_of(Numbers{10}).at(0));
  CHECK(results_of(3, [&](TestComm& comm) { return program(&comm); }) == std::vector(3, expected));
}

struct Dropping : Module {
  Tensor forward(const Tensor& x) override {
    const Tensor y = dropout(linear(x), 0.5, training());
    add_side_loss(mean(dropout(y * y, 0.5, training())));
    return y;
  }
  Linear& linear = add_module<Linear>("linear", 4, 4);
};

TEST_CASE("a mask drawn between two calls of forward_loss is that of one thread") {
  struct Layer : Module {
    Tensor forward(const Tensor& x) override { return dropout(linear(x), 0.5, training()); }
    Linear& linear = add_module<Linear>("l", 4, 4);
  };
  const auto program = [](TestComm* comm) {
    manual_seed(1);
    Sequential model;
    model.add<Layer>();
    model.add<Layer>();
    std::optional<ShardedModel> sharded;
    if (comm != nullptr) {
      sharded.emplace(model, Mesh(*comm, {.pipeline = 2}));
    }
    const Tensor x = Tensor::full({2, 4}, 1.0);
    return Numbers{accumulate(model, split_batch(4, 2), [&](const MicroBatch&) {
      {
        const NoGrad no_grad;
        forward_loss(model, x, [](const Tensor& y) { return mean(y * y); });
      }
      const Tensor target = dropout(x, 0.5, true);
      return forward_loss(model, x, [&](const Tensor& y) { return mse_loss(y, target); });
    })};
  };
  const Numbers expected = program(nullptr);
  CHECK(distance(expected, Numbers{2.69901133}) < 1e-6);
  CHECK(results_of(2, [&](TestComm& comm) { return program(&comm); }) == std::vector(2, expected));
}

/// Runs the loss function that `choices` describes: calls of the model under NoGrad, and then one
/// that may train, with dropout and reads of the results before, between and after. Appends all
/// that it reads to `seen`.
Tensor random_loss(Module& model, Random choices, Numbers& seen) {
  std::uint64_t choice = 0;
  const auto below = [&](std::size_t bound) { return choices.below(bound, choice++); };
  Tensor target = noise({1, 4}, below(100)).copy(DType::float32);
  std::vector<Tensor> results;
  const auto draw_and_read = [&] {
    for (std::size_t left = below(4); left > 0; --left) {
      if (below(2) == 0) {
        target = target + dropout(target, 0.5, true);
        seen = joined(seen, target.to_vector());
      } else if (!results.empty()) {
        seen.push_back(results[below(results.size())].item());
      }
    }
  };
  const auto call = [&] {
    const bool drops = below(2) == 0;
    const auto criterion = [&](const Tensor& y) { return mean(dropout(y * y, 0.5, drops) * y); };
    auto* const language = dynamic_cast<GPT2*>(&model);
    const Tensor input = language != nullptr ? integers({1, 4}, {1, 7, 2, 3}) : target;
    const std::size_t form = below(language != nullptr ? 4 : 3);
    if (form == 0) {
      return criterion(model(input));
    }
    if (form == 1 || language == nullptr) {
      return forward_loss(model, input, criterion);
    }
    return form == 2 ? language->loss(input, input) : mean(language->log_probs(input, input));
  };
  draw_and_read();
  for (std::size_t left = below(3); left > 0; --left) {
    const NoGrad no_grad;
    results.push_back(call());
    draw_and_read();
  }
  results.push_back(call());
  draw_and_read();
  if (below(2) == 0) {
    add_side_loss(mean(dropout(target, 0.5, true)) * results.back());
  }
  return below(2) == 0 ? results.back() : results.back() * mean(target);
}

TEST_CASE("random loss functions train and evaluate on a pipeline as on one thread") {
  const auto program = [](TestComm* comm, std::uint64_t seed) {
    manual_seed(seed);
    GPT2 language(dropping_gpt);
    Sequential layers;
    for (int layer = 0; layer < 3; ++layer) {
      layers.add<Dropping>();
    }
    Module& model = seed % 2 == 0 ? static_cast<Module&>(language) : layers;
    std::optional<ShardedModel> sharded;
    if (comm != nullptr) {
      sharded.emplace(model, Mesh(*comm, {.pipeline = comm->size()}),
                      Sharding{.stage = static_cast<int>(seed / 2 % 4),
                               .options = {.overlap = seed % 3 == 0 ? Overlap::on : Overlap::off}});
    }
    Numbers seen;
    const auto loss = [&](const MicroBatch& part) {
      return random_loss(model, Random(seed).fork(part.begin), seen);
    };
    SGD optimizer(model, {.lr = 1e-4});
    const double trained = accumulate(model, split_batch(5, 1), loss);
    optimizer.step();
    const double evaluated = evaluate(model, split_batch(5, 1), loss);
    {
      const NoGrad no_grad;  // Outside a step, with dropout on.
      const Tensor input = seed % 2 == 0 ? integers({1, 2}, {3, 4}) : Tensor::full({2, 4}, 1.0);
      seen = joined(seen, model(input).to_vector());
    }
    if (comm == nullptr) {
      CHECK(std::isfinite(trained + evaluated));
    }
    return bits_of(joined(joined(seen, {trained, evaluated}), all_weights(model)));
  };
  for (std::uint64_t seed = 0; seed < 12; ++seed) {
    const auto expected = program(nullptr, seed);
    for (const int stages : {2, 3}) {
      CAPTURE(seed, stages);
      for (const auto& seen :
           results_of(stages, [&](TestComm& comm) { return program(&comm, seed); })) {
        REQUIRE(seen.size() == expected.size());
        REQUIRE(std::ranges::mismatch(seen, expected).in1 - seen.begin() == std::ssize(expected));
      }
    }
  }
}

TEST_CASE("with forward_loss an earlier stage does not wait, and can read the result later") {
  const auto seen = results_of(2, [](TestComm& comm) {
    Perceptron model;
    const ShardedModel sharded = shard(model, Mesh(comm, {.pipeline = 2}));
    std::vector<Tensor> kept;
    accumulate(model, split_batch(3, 1), [&](const MicroBatch& part) {
      // If the first stage waited for the result, the two would never meet at these barriers.
      Tensor loss = forward_loss(model, rows_of(0, part, 3), [&](const Tensor&) {
        comm.barrier();
        return Tensor::full({}, static_cast<double>(part.end), DType::float64);
      });
      if (comm.rank() == 0) {
        comm.barrier();
      }
      kept.push_back(loss);
      return loss;
    });
    return Numbers{kept[0].item(), kept[1].item(), kept[2].item()};
  });
  CHECK(seen == std::vector(2, Numbers{1, 2, 3}));
}

TEST_CASE("forward_loss makes up no value on an earlier stage") {
  const auto other_type = [](Perceptron& model, const MicroBatch& part, int) {
    const auto criterion = [](const Tensor& output) { return mean(output).copy(DType::float32); };
    return forward_loss(model, rows_of(0, part, 3), criterion) * 2.0;
  };
  check_all_failed(step_with(other_type), {"no float64 result of shape []"});

  struct Wrapper : Module {
    Tensor forward(const Tensor& x) override { return after(inner(x)); }
    std::function<Tensor(const Tensor&)> after;
    Perceptron& inner = add_module<Perceptron>("inner");
  };
  const bool reads = GENERATE(false, true);
  const auto outcome = outcome_of(2, [&](TestComm& comm) {
    Wrapper model;
    model.after = [&](const Tensor& y) { return reads ? tanh(y) : Tensor::zeros({}); };
    const ShardedModel sharded = shard(model.inner, Mesh(comm, {.pipeline = 2}));
    accumulate(model, split_batch(2, 1), [&](const MicroBatch& part) {
      return forward_loss(model, rows_of(0, part, 3), [](const Tensor& y) { return mean(y); });
    });
  });
  check_all_failed(outcome, {"Move what follows into a layer"});
}

TEST_CASE("an error after a stage has sent its output keeps its message and its type") {
  struct DiskFull : Error {
    using Error::Error;
  };
  struct Wrapper : Module {
    Tensor forward(const Tensor& x) override {
      Tensor y = inner(x);
      after();
      return y;
    }
    std::function<void()> after;
    Perceptron& inner = add_module<Perceptron>("inner");
  };
  const auto step = [](const std::function<void()>& on_first_stage) {
    return outcome_of(2, [&](TestComm& comm) {
      Wrapper model;
      model.after = comm.rank() == 0 ? on_first_stage : [] {};
      const ShardedModel sharded = shard(model.inner, Mesh(comm, {.pipeline = 2}));
      accumulate(model, split_batch(2, 1), [&](const MicroBatch& part) {
        try {
          return forward_loss(model, rows_of(0, part, 3), [](const Tensor& y) { return mean(y); });
        } catch (const DiskFull&) {
          throw Error("caught by its type");
        }
      });
    });
  };
  check_all_failed(step([] { throw Error("cannot write the log"); }), {"cannot write the log"});
  check_all_failed(step([] { throw DiskFull("no room"); }), {"caught by its type"});
}

}  // namespace lockstep::testing::pipelines
