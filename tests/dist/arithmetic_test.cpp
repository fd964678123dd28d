// Scenarios that give other trainers a wrong answer.

#include <chrono>
#include <thread>

#include "dist/problem.hpp"

namespace lockstep::testing {
namespace {

const Method plain_sgd = method<SGD>({.lr = 1});
const Method decaying_adam = method<AdamW>({.lr = 0.05, .weight_decay = 0.3});

/// A layer with a parameter that only some calls use.
struct Sometimes : Module {
  Parameter& always = add_parameter("always", Parameter({2}, Init::normal(0, 1)));
  Parameter& rarely = add_parameter("rarely", Parameter({2}, Init::normal(0, 1)));
  bool rare = false;
  Tensor forward(const Tensor& x) override { return rare ? x * always + rarely : x * always; }
};

struct Branching : Sequential {
  Linear& first = add<Linear>(3, 2);
  Sometimes& second = add<Sometimes>();
  Branching() { to(DType::float64); }
};

Problem branching(const std::function<bool(std::size_t step, const MicroBatch&)>& is_rare) {
  return {.model = make_model<Branching>,
          .loss = [=](Module& model, std::size_t step, const MicroBatch& part) {
            dynamic_cast<Branching&>(model).second.rare = is_rare(step, part);
            return regression_loss(model, step, part);
          }};
}

struct Tied : Sequential {
  Tied(bool tie, bool recompute) {
    add<Linear>(3, 2);
    auto& early = add<Linear>(2, 2);
    add<Tanh>();
    auto& late = add<Linear>(2, 2);
    late.weight = tie ? early.weight : Parameter(early.weight.copy());
    early.set_recompute(recompute);
    late.set_recompute(recompute);
    to(DType::float64);
  }
};

struct Repeating : Module {
  Linear& first = add_module<Linear>("first", 3, 2);
  Linear& again = add_module<Linear>("again", 2, 2);
  std::size_t times = 0;
  Repeating() { to(DType::float64); }

  Tensor forward(const Tensor& input) override {
    Tensor x = first(input);
    for (std::size_t time = 0; time < times; ++time) {
      x = tanh(again(x));
    }
    return x;
  }
};

/// Adds 1 to each weight, and is slow on every chunk but the first.
struct LateRule {
  static constexpr std::string_view name = "Late";
  struct Options {
    double lr = 0;
  };
  static std::vector<Slot> slots(const Options&, const Shape&, DType) { return {}; }

  template <class T>
  static void update(const Options& /*options*/, Update<T>& update) {
    update.each([](const Window<T>& window) {
      std::this_thread::sleep_for(std::chrono::milliseconds(20 * window.range.begin));
      window.weights[0] += 1;
    });
  }
};

}  // namespace

TEST_CASE("micro-batches with 1, 7, 3 and 0 tokens that count give the mean over 11") {
  std::vector<std::int32_t> targets(28, -100);
  std::fill_n(targets.begin(), 1, 0);
  std::fill_n(targets.begin() + 7, 7, 1);
  std::fill_n(targets.begin() + 14, 3, 0);
  Problem problem{.loss =
                      [&](Module& model, std::size_t step, const MicroBatch& part) {
                        return cross_entropy(
                            model(rows_of(step, part, 3)),
                            slice(integers({28}, targets), 0, part.begin, part.end));
                      },
                  .parts = {{0, 28}}};
  const Numbers in_one_pass = solve_alone(problem, plain_sgd);
  problem.parts = {{0, 7, 1}, {7, 14, 7}, {14, 21, 3}, {21, 28, 0}};
  const Numbers in_four = solve_alone(problem, plain_sgd);
  CHECK(distance(in_four, in_one_pass) < 1e-12);
  check_everywhere(problem, plain_sgd, in_four, {2, 4});
}

TEST_CASE("ranks with 2, 3 and 5 samples, or with none, give one thread's result on all") {
  const Numbers in_one_pass = solve_alone({.parts = {{0, 10}}}, plain_sgd);
  using Parts = std::vector<MicroBatch>;
  const Problem problem{.parts =
                            GENERATE(Parts{{0, 2}, {2, 5}, {5, 10}}, Parts{{0, 0}, {0, 5}, {5, 10}},
                                     Parts{{0, 5}, {5, 5}, {5, 5}, {5, 5}, {5, 10}})};
  const Numbers in_parts = solve_alone(problem, plain_sgd);
  CHECK(distance(in_parts, in_one_pass) < 1e-12);
  check_everywhere(problem, plain_sgd, in_parts, {2, 3, 4});
}

TEST_CASE("a step in which nothing counts changes nothing") {
  const Problem problem{.parts = {{0, 2, 0}, {2, 4, 0}}, .steps = 1};
  Numbers untouched = solve_alone({.steps = 0}, decaying_adam);
  untouched.push_back(0);  // The loss.
  check_everywhere(problem, decaying_adam, untouched, {2});
}

TEST_CASE("clipping sees the norm 5 when the shards of the sum are (6, 0) and (0, 8)") {
  const int stage = GENERATE(0, 1, 2, 3);
  for (const Numbers& seen : results_of(2, [&](TestComm& comm) {
         Weights model({0, 0, 0, 0});
         ShardedOptimizer<SGD> optimizer(stage, model, comm, {.lr = 1});
         model(doubles({4}, comm.rank() == 0 ? Numbers{2, 0, 0, 7} : Numbers{4, 0, 0, 1}))
             .backward();
         const double norm = optimizer.clip_grad_norm(2.5);
         const double clipped = optimizer.clip_grad_norm(100);
         optimizer.step();
         Numbers result = weights_of({model.w}, optimizer);
         result.insert(result.end(), {norm, clipped});
         return result;
       })) {
    CHECK(seen[4] == 5);
    CHECK(distance(seen, {-1.5, 0, 0, -2, 5, 2.5}) < 1e-6);
  }
}

TEST_CASE("a parameter that no rank used is not decayed") {
  const Problem problem = branching([](std::size_t, const MicroBatch&) { return false; });
  const Numbers before = solve_alone({.model = problem.model, .steps = 0}, decaying_adam);
  const Numbers after = solve_alone(problem, decaying_adam);
  CHECK(after[9] != before[9]);
  CHECK(after[10] == before[10]);
  CHECK(after[11] == before[11]);
  check_everywhere(problem, decaying_adam, after, {1, 3});
}

TEST_CASE("the steps that leave a parameter unused do not count for it") {
  const Method adam = method<AdamW>({.lr = 0.25, .eps = 0, .weight_decay = 0});
  const Problem problem = branching([](std::size_t step, const MicroBatch&) { return step == 1; });
  const Numbers before = solve_alone({.model = problem.model, .steps = 0}, adam);
  const Numbers after = solve_alone(problem, adam);
  CHECK(std::abs(after[10] - before[10]) == Approx(0.25));  // Only Adam's first step is just lr.
  check_everywhere(problem, adam, after, {1, 3});
}

TEST_CASE("a parameter that only one rank used gets one thread's result") {
  const std::size_t user = GENERATE(0, 2, 10);
  Problem problem =
      branching([=](std::size_t, const MicroBatch& part) { return part.begin == user; });
  problem.clip = 0.1;
  check_everywhere(problem, decaying_adam, solve_alone(problem, decaying_adam), {2, 4});
}

TEST_CASE("a gradient of -0 stays -0, whichever ranks are idle") {
  const Problem problem{.model =
                            [] {
                              return std::make_unique<Weights>(Numbers{-0.0, -0.0});
                            },
                        .loss =
                            [](Module& model, std::size_t, const MicroBatch&) {
                              return model(doubles({2}, {0.0, -0.0}));
                            },
                        .parts = {{0, 1, 0}, {1, 2}},
                        .steps = 1};
  check_everywhere(problem, plain_sgd, solve_alone(problem, plain_sgd), {3});
  const auto seen = results_of(3, [&](TestComm& comm) {
    Weights model({1, 1});
    const DDP ddp(model, comm);
    accumulate(model, problem.parts,
               [&](const MicroBatch& part) { return problem.loss(model, 0, part); });
    return bits_of(model.w.grad().to_vector());
  });
  CHECK(seen == std::vector(3, bits_of({0.0, -0.0})));
}

TEST_CASE("a fraction in place of the class to ignore is an error") {
  const Tensor logits = doubles({2, 2}, {0, 0, 0, 9});
  const Tensor targets = integers({2}, {0, 1});
  CHECK_THROWS_WITH(cross_entropy(logits, targets, 0.1), contains("must be a whole number"));
  CHECK_THROWS_WITH(accuracy(logits, targets, 0.1), contains("must be a whole number"));
  CHECK(cross_entropy(logits, targets, 1.0).item() == Approx(std::log(2)));
}

TEST_CASE("3 parameters train on 8 ranks") {
  const Problem problem{
      .model =
          [] {
            return std::make_unique<Weights>(Numbers{1, 2, 3});
          },
      .loss = [](Module& model, std::size_t step,
                 const MicroBatch& part) { return pow(model(rows_of(step, part, 3)), 2); },
      .parts = split_batch(9, 1),
      .clip = 1};
  for (const Method& how : {decaying_adam, method<AdamW8>(), method<Adafactor>()}) {
    check_everywhere(problem, how, solve_alone(problem, how), {8});
  }
}

TEST_CASE("the gradients of a weight that two layers use add, with or without recomputation") {
  const auto problem = [](bool tie, bool recompute, std::size_t steps) {
    return Problem{.model = [=] { return std::make_unique<Tied>(tie, recompute); }, .steps = steps};
  };
  // The early weight is elements 8 to 12, and an untied late one 14 to 18.
  const Numbers start = solve_alone(problem(false, false, 0), plain_sgd);
  const Numbers apart = solve_alone(problem(false, false, 1), plain_sgd);
  const Numbers together = solve_alone(problem(true, false, 1), plain_sgd);
  for (std::size_t index = 8; index < 12; ++index) {
    CHECK(together[index] == Approx(apart[index] + apart[index + 6] - start[index]).margin(1e-12));
  }
  const Numbers expected = solve_alone(problem(true, false, 3), plain_sgd);
  check_everywhere(problem(true, GENERATE(false, true), 3), plain_sgd, expected, {1, 3});
}

TEST_CASE("a layer that ranks call unequally often gives one thread's result, or an error") {
  const std::size_t fewer = GENERATE(0, 1, 2);
  const ShardOptions sharding{.bucket_bytes = 1, .overlap = GENERATE(Overlap::off, Overlap::on)};
  const Problem problem{.model = make_model<Repeating>,
                        .loss = [=](Module& model, std::size_t step, const MicroBatch& part) {
                          dynamic_cast<Repeating&>(model).times = part.begin % 4 == 0 ? 2 : fewer;
                          return regression_loss(model, step, part);
                        }};
  const Numbers expected = solve_alone(problem, plain_sgd);
  for (int stage = 0; stage <= (fewer == 2 ? 3 : 2); ++stage) {
    CAPTURE(fewer, stage);
    CHECK(bits_of(solve_on_ranks(problem, plain_sgd, 2, stage, sharding)) == bits_of(expected));
  }
  if (fewer != 2) {
    check_all_failed(try_on_ranks(problem, plain_sgd, 2, 3, sharding), {"again"});
  }
}

TEST_CASE("initial weights and dropout are the same bits on 1, 2 and 5 ranks") {
  Problem problem = gpt_problem();
  problem.steps = 2;
  const Method still = method<SGD>({.lr = 0});
  problem.loss = [](Module& model, std::size_t, const MicroBatch& part) {
    return language_loss(model, 0, part);
  };
  const Numbers expected = solve_alone(problem, still);
  CHECK(expected.end()[-2] != expected.end()[-4]);  // Only the masks differ between the steps.
  check_everywhere(problem, still, expected, {1, 2, 5});
}

TEST_CASE("a write to a weight after sharding takes effect or throws") {
  const int stage = GENERATE(0, 1, 2, 3);
  const auto precision = GENERATE(Precision::full, Precision::bf16);
  const bool assigned = GENERATE(false, true);
  const auto outcome = outcome_of(2, [&](TestComm& comm) {
    Weights model({1, 2}, DType::float32);
    ShardedOptimizer<SGD> optimizer(stage, model, comm, {.lr = 1}, {.precision = precision});
    optimizer.gather();
    if (assigned) {
      model.w.assign(doubles({2}, {10, 20}));
    } else {
      model.w.mutable_array<float>() << 10, 20;
    }
    model(doubles({2}, {1, 1})).backward();
    optimizer.step();
    return weights_of({model.w}, optimizer);
  });
  if (assigned || (stage == 0 && precision == Precision::full)) {
    CHECK(outcome.results == std::vector(2, Numbers{9, 19}));
  } else {
    check_all_failed(outcome, {"parameter w is sharded"});
  }
}

TEST_CASE("reading a weight after a step waits for the chunks that are still on their way") {
  const auto seen = results_of(2, [](TestComm& comm) {
    const Parameter w(doubles({2}, {1, 2}));
    ZeroOptimizer<PlainOptimizer<LateRule>, 2> optimizer({w}, comm, {}, {.overlap = Overlap::on});
    sum(w).backward();
    optimizer.step();
    return w.to_vector();
  });
  CHECK(seen == std::vector(2, Numbers{2, 3}));
}

TEST_CASE("frozen parameters stay as they were, whichever they are") {
  const std::size_t every = GENERATE(2, 3, 27);
  Problem problem = gpt_problem(GENERATE(false, true));
  problem.model = [make = problem.model, every] {
    auto model = make();
    std::size_t index = 0;
    for (const Parameter& parameter : model->parameters()) {
      parameter.freeze(++index % every != 0);
    }
    return model;
  };
  const Numbers before = solve_alone({.model = problem.model, .steps = 0}, decaying_adam);
  const Numbers after = solve_alone(problem, decaying_adam);
  CHECK(after[0] == before[0]);
  CHECK(!std::equal(before.begin(), before.end(), after.begin()));
  check_everywhere(problem, decaying_adam, after, {3});
}

TEST_CASE("evaluate gives one thread's mean, without dropout or gradients") {
  const Problem problem = gpt_problem();
  const auto measure = [&](Module& model) {
    const auto loss = [&](const MicroBatch& part) { return language_loss(model, 0, part); };
    return Numbers{evaluate(model, problem.parts, loss), model.training() ? 1.0 : 0.0};
  };
  manual_seed(0);
  const auto alone = problem.model();
  const Numbers expected = measure(*alone);
  alone->eval();
  CHECK(expected[0] == Approx(language_loss(*alone, 0, {0, 11}).item()).epsilon(1e-6));
  CHECK(expected[1] == 1);
  const int stage = GENERATE(0, 3);
  CHECK(results_of(4, [&](TestComm& comm) {
          const auto model = problem.model();
          const ShardedOptimizer<SGD> optimizer(stage, *model, comm);
          return measure(*model);
        }) == std::vector(4, expected));
}

}  // namespace lockstep::testing
