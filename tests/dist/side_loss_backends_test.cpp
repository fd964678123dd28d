#include <functional>
#include <future>
#include <optional>
#include <string>
#include <utility>

#include "dist/programs.hpp"
#include "lockstep/parallel/tensor_parallel.hpp"

namespace lockstep::testing::side_loss_tests {

using Keep = std::function<void(const Tensor& output)>;

/// A residual layer that shows its output to `keep`.
struct Showing : Module {
  explicit Showing(Keep to) : keep(std::move(to)) {}
  Tensor forward(const Tensor& x) override {
    Tensor y = x + dropout(tanh(inner(x)), 0.2, training());
    keep(y);
    return y;
  }

  Keep keep;
  Linear& inner = add_module<Linear>("inner", 3, 3);
};

struct Stack : Sequential {
  Stack(const std::vector<Keep>& keeps, bool recomputed) {
    for (const Keep& keep : keeps) {
      add<Showing>(keep).set_recompute(recomputed);
    }
    to(DType::float64);
  }
};

Tensor penalty(const Tensor& y) {
  return mean(y * y) * 0.3;
}

void add_penalty(const Tensor& y) {
  add_side_loss(penalty(y));
}

Tensor fit(const Tensor& output, const MicroBatch& part) {
  return mse_loss(output, rows_of(1, part, 3));
}

TEST_CASE("a side loss counts once, with its micro-batch's weight, and not in evaluate") {
  Weights model({1, 2});
  const auto loss = [&](const MicroBatch& part) {
    add_side_loss(sum(model.w * model.w) * static_cast<double>(part.end));
    add_side_loss(Tensor::full({1}, 100));
    return model(doubles({2}, {1, 1}));
  };
  // The micro-batches weigh 3 and 1, so the mean of `part.end` is 3.25.
  CHECK(accumulate(model, split_batch(4, 3), loss) == 3 + 5 * 3.25 + 100);
  CHECK(model.w.grad().to_vector() == Numbers{1 + 2 * 3.25, 1 + 4 * 3.25});
  CHECK(evaluate(model, split_batch(4, 3), loss) == 3);
}

TEST_CASE("side losses train as terms of the loss do, with the same bits in any layout") {
  const std::string how = GENERATE("plain", "recomputed", "frozen start", "side losses alone");
  CAPTURE(how);
  std::vector<Tensor> terms;  // Only the reference, which has one thread, fills it.
  const auto train = [&](const Keep& keep, TestComm* comm, int stages, int zero) {
    manual_seed(0);
    const bool in_criterion = zero % 2 == 0;
    Stack model({keep, keep, keep, keep}, how == "recomputed");
    model[0].freeze(how == "frozen start");
    std::optional<ShardedModel> sharded;
    if (comm != nullptr) {
      sharded.emplace(model, Mesh(*comm, {.pipeline = stages}), Sharding{.stage = zero});
    }
    SGD optimizer(model, {.lr = 0.1});
    const auto loss = [&](Module&, std::size_t step, const MicroBatch& part) {
      if (comm == nullptr) {
        terms.clear();
      }
      const auto criterion = [&](const Tensor& output) {
        keep(output);  // Without forward_loss, every stage runs this.
        Tensor total = fit(how == "side losses alone" ? output.detach() : output, part);
        for (const Tensor& term : terms) {
          total = total + term;
        }
        return total;
      };
      const Tensor x = rows_of(step + 2, part, 3);
      return in_criterion ? forward_loss(model, x, criterion) : criterion(model(x));
    };
    return solve({.loss = loss, .parts = split_batch(9, 2), .steps = 2}, model, optimizer);
  };
  const Numbers reference =
      train([&](const Tensor& y) { terms.push_back(penalty(y)); }, nullptr, 1, 0);
  const Numbers alone = train(add_penalty, nullptr, 1, 0);
  CHECK(distance(alone, reference) < 1e-12);
  for (const int stages : {1, 2, 4}) {
    for (int zero = 0; zero <= 3; ++zero) {
      CAPTURE(stages, zero);
      const auto on_ranks = [&](TestComm& comm) {
        return bits_of(train(add_penalty, &comm, stages, zero));
      };
      CHECK(results_of(4, on_ranks) == std::vector(4, bits_of(alone)));
    }
  }
}

TEST_CASE("a side loss counts once when a buffer's first write repeats the pass") {
  struct Counting : Weights {
    Counting() : Weights({1}) {}
    Tensor forward(const Tensor& x) override {
      add_side_loss(sum(w) * ++passes.mutable_values<double>()[0]);
      return Weights::forward(x);
    }
    Tensor& passes = add_buffer("passes", Tensor::zeros({}, DType::float64));
  };
  const Numbers seen = check_program({2}, [](Ranked& ranked) {
    Counting model;
    const auto sharded = ranked.shard(model);
    return Numbers{accumulate(model, split_batch(4, 1),
                              [&](const MicroBatch&) { return model(doubles({1}, {0})); })};
  });
  CHECK(seen == Numbers{(1 + 2 + 3 + 4) / 4.0});
}

TEST_CASE("a side loss that nothing would train is an error") {
  Stack model({add_penalty}, false);
  const Tensor x = rows_of(0, {0, 2}, 3);
  CHECK_THROWS_WITH(model(x), contains("outside accumulate"));
  const auto step = [&](const std::function<void()>& work) {
    accumulate(model, split_batch(1, 1), [&](const MicroBatch&) {
      work();
      return Tensor::zeros({});
    });
  };
  CHECK_THROWS_WITH(step([&] { std::async(std::launch::async, add_penalty, x).get(); }),
                    contains("another thread"));
  CHECK_THROWS_WITH(step([&] { add_side_loss(x); }), contains("shape [2, 3]"));
  const auto slice = [](std::size_t, const std::vector<Tensor>& inputs) {
    add_penalty(inputs[0]);
    return inputs[0];
  };
  CHECK_THROWS_WITH(step([&] { TensorParallel(2).sum({x}, slice); }), contains("in a slice"));
}

TEST_CASE(
    "a tensor that an earlier stage keeps for the loss is an error, however long it is kept") {
  const bool recomputed = GENERATE(false, true);
  const bool in_criterion = GENERATE(false, true);
  const std::string cleared = GENERATE("before", "after", "never");
  CAPTURE(recomputed, in_criterion, cleared);
  const auto step = [&](std::size_t place, const std::function<Tensor(const Tensor&)>& term) {
    return outcome_of(3, [&](TestComm& comm) {
      std::vector<Tensor> terms;
      bool keeping = false;
      std::vector<Keep> keeps(3, [](const Tensor&) {});
      keeps[place] = [&](const Tensor& y) {
        if (const Tensor kept = term(y); keeping) {
          terms.push_back(kept);
        }
      };
      Stack model(keeps, recomputed);
      const ShardedModel sharded = shard(model, Mesh(comm, {.pipeline = 3}));
      accumulate(model, split_batch(8, 2), [&](const MicroBatch& part) {
        terms.resize(cleared == "before" ? 0 : terms.size());
        keeping = part.begin == 2;
        const auto criterion = [&](const Tensor& output) {
          const Tensor loss = fit(output, part);
          return keeping && !terms.empty() ? loss + mean(terms.back()) : loss;
        };
        const Tensor x = rows_of(0, part, 3);
        Tensor loss = in_criterion ? forward_loss(model, x, criterion) : criterion(model(x));
        terms.resize(cleared == "after" ? 0 : terms.size());
        keeping = false;
        return loss;
      });
    });
  };
  for (const std::size_t place : {0U, 1U}) {
    check_all_failed(step(place, penalty), {"add_side_loss"});
    check_all_failed(step(place, std::identity()), {"add_side_loss"});
  }
  const std::vector<std::string> none(3);
  CHECK(step(0, std::mem_fn(&Tensor::detach)).errors == none);
  CHECK(step(2, penalty).errors == none);
}

TEST_CASE("an earlier stage's weight is refused in the loss, though the last stage never sees it") {
  const auto outcome = outcome_of(2, [](TestComm& comm) {
    Perceptron model;
    const ShardedModel sharded = shard(model, Mesh(comm, {.pipeline = 2}));
    accumulate(model, split_batch(2, 1), [&](const MicroBatch& part) {
      const Tensor loss = regression_loss(model, 0, part);
      return comm.rank() == 0 ? loss + sum(model.parameters().front()) : loss;
    });
  });
  check_all_failed(outcome, {"0.weight", "other than through the model's output"});
}

}  // namespace lockstep::testing::side_loss_tests
