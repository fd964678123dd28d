// DiLoCo is what its paper says, with the same bits on any ranks.

#include <array>

#include "dist/islands.hpp"
#include "lockstep/comm/mesh.hpp"
#include "lockstep/parallel/diloco.hpp"
#include "support/temp_folder.hpp"

namespace lockstep::testing {
namespace {

template <class Opt>
Method diloco(const typename Opt::Options& options = {}) {
  return {nullptr, [=](int stage, Module& model, TestComm& comm, const ShardOptions& sharding) {
            return std::make_unique<DiLoCo<Opt>>(stage, model, comm, options, sharding,
                                                 DiLoCoOptions{.sync_every = 3});
          }};
}

/// It ends between two outer steps.
Problem seven_steps() {
  Problem problem = gpt_problem();
  problem.steps = 7;
  return problem;
}

}  // namespace

TEST_CASE("DiLoCo gives the weights of separate models that an outer SGD joins") {
  const Problem problem{.steps = 7, .clip = 0.5};
  manual_seed(0);
  Perceptron shared;
  std::array<Perceptron, 2> models;
  std::array inner{AdamW(models[0], {.lr = 0.01}), AdamW(models[1], {.lr = 0.01})};
  SGD outer(shared, {.lr = 0.7, .momentum = 0.9, .nesterov = true});
  const std::vector<Parameter> weights = shared.parameters();
  for (std::size_t step = 0; step < problem.steps; ++step) {
    for (std::size_t island = 0; island < 2; ++island) {
      for (std::size_t index = 0; step % 3 == 0 && index < weights.size(); ++index) {
        models.at(island).parameters()[index].assign(weights[index].detach());
      }
      const std::vector own{problem.parts[island], problem.parts[island + 2],
                            problem.parts[island + 4]};
      accumulate(models.at(island), own, [&](const MicroBatch& part) {
        return regression_loss(models.at(island), step, part);
      });
      inner.at(island).clip_grad_norm(problem.clip);
      inner.at(island).step();
    }
    if (step % 3 == 2 || step + 1 == problem.steps) {
      outer.zero_grad();
      for (std::size_t index = 0; index < weights.size(); ++index) {
        const Tensor mean = (models[0].parameters()[index] + models[1].parameters()[index]) / 2;
        sum(weights[index] * (weights[index] - mean).detach()).backward();
      }
      if (step % 3 != 2) {  // The run ends within a period, on the islands' mean.
        outer.options() = {.lr = 1};
      }
      outer.step();
    }
  }
  const Numbers expected = weights_of(weights, outer);
  Numbers found = solve_on_ranks(problem, diloco<AdamW>({.lr = 0.01}), 2, 0, {.islands = 2});
  found.resize(expected.size());
  CHECK(distance(found, expected) < 1e-12);
}

TEST_CASE("DiLoCo gives the same bits at any world and stage, compressed or not") {
  const ShardOptions sharding{.islands = GENERATE(std::size_t{2}, std::size_t{4}),
                              .compress = GENERATE(false, true)};
  const Method adam = diloco<AdamW>({.lr = 0.01});
  check_everywhere(seven_steps(), adam, solve_on_ranks(seven_steps(), adam, 1, 0, sharding), {3, 4},
                   sharding);
}

TEST_CASE("DiLoCo wraps optimizers with coded or shared state, on disk too") {
  const TempFolder folder;
  for (const Method& how :
       {diloco<AdamW8>({.lr = 0.01}), diloco<Adafactor>(), diloco<SGD>({.lr = 0.1})}) {
    const Numbers expected = solve_on_ranks(seven_steps(), how, 1, 0, {.islands = 3});
    CHECK(bits_of(solve_on_ranks(seven_steps(), how, 4, 3,
                                 {.offload = folder.path(), .islands = 3})) == bits_of(expected));
  }
}

TEST_CASE("DiLoCo keeps its bits in a pipeline, and when its islands move") {
  const ShardOptions sharding{.islands = 4, .compress = true};
  const Problem problem = seven_steps();
  const Method adam = diloco<AdamW>({.lr = 0.01});
  const Numbers expected = solve_on_ranks(problem, adam, 1, 0, sharding);
  CHECK(bits_of(solve_with_moves(problem, adam, sharding)) == bits_of(expected));
  const auto seen = results_of(4, [&](TestComm& comm) {
    manual_seed(0);
    const auto model = problem.model();
    DiLoCo<AdamW> optimizer(2, *model, Mesh(comm, {.pipeline = 2}), {.lr = 0.01}, sharding,
                            {.sync_every = 3});
    return solve(problem, *model, optimizer);
  });
  CHECK(bits_of(seen[3]) == bits_of(expected));
}

TEST_CASE("DiLoCo goes on after a loss that throws") {
  const Method adam = diloco<AdamW>({.lr = 0.01});
  CHECK(bits_of(solve_with_throws(seven_steps(), adam, {.islands = 2})) ==
        bits_of(solve_on_ranks(seven_steps(), adam, 1, 0, {.islands = 2})));
}

TEST_CASE("between outer steps the model has the shared weights, even after a loss that throws") {
  const auto seen = results_of(1, [&](TestComm& comm) {
    Weights model({1});
    DiLoCo<SGD> optimizer(0, model, comm, {.lr = 1}, {.islands = 2}, {.sync_every = 9});
    const auto slope = [&](const MicroBatch& part) {
      return model(doubles({1}, {static_cast<double>(part.end)}));
    };
    Numbers weights;
    for (int step = 0; step < 2; ++step) {
      accumulate(model, split_batch(2, 1), slope);
      optimizer.step();
    }
    weights.push_back(model.w.item());
    try {
      accumulate(model, split_batch(2, 1),
                 [](const MicroBatch&) -> Tensor { throw Error("no data"); });
    } catch (const Error&) {
      weights.push_back(model.w.item());
    }
    optimizer.finish();  // The islands have gone down by 2 and by 4.
    weights.push_back(model.w.item());
    return weights;
  });
  CHECK(seen[0] == Numbers{1, 1, -2});
}

TEST_CASE("what DiLoCo cannot do is refused by name") {
  const auto refusal = [](const ShardOptions& sharding,
                          const std::function<void(Sequential&, Optimizer&)>& use) {
    return outcome_of(2,
                      [&](TestComm& comm) {
                        Sequential model;
                        model.add<Linear>(3, 2).bias.freeze();
                        DiLoCo<SGD> optimizer(0, model, comm, {}, sharding);
                        use(model, optimizer);
                      })
        .errors[0];
  };
  const auto step = [](Sequential&, Optimizer& optimizer) { optimizer.step(); };
  const auto find_gradients = [](Sequential& model) {
    accumulate(model, split_batch(2, 1), [&](const MicroBatch&) {
      return sum(model(Tensor::zeros({1, 3})));
    });
  };
  const auto step_after_zeroing = [&](Sequential& model, Optimizer& optimizer) {
    find_gradients(model);
    optimizer.zero_grad();
    optimizer.step();
  };
  const auto assign_after_step = [&](Sequential& model, Optimizer& optimizer) {
    find_gradients(model);
    optimizer.step();
    model.parameters().front().assign(Tensor::zeros(model.parameters().front().shape()));
  };
  CHECK_THAT(refusal({.islands = 2}, step_after_zeroing), contains("has no gradients"));
  CHECK_THAT(refusal({.islands = 2}, assign_after_step), contains("finish() first"));
  CHECK_THAT(refusal({}, step), contains("needs the option `islands`"));
  CHECK_THAT(refusal({.precision = Precision::bf16, .islands = 2}, step),
             contains("Precision::full"));
  CHECK_THAT(refusal({.islands = 2}, step), contains("Call accumulate before each step"));
  CHECK_THAT(
      refusal({.islands = 2}, [](Sequential& model, Optimizer&) { const SGD second(model); }),
      contains("no other optimizer"));
  CHECK_THAT(refusal({.islands = 2},
                     [](Sequential& model, Optimizer&) {
                       model.parameters().back().freeze(false);
                       accumulate(model, split_batch(2, 1),
                                  [](const MicroBatch&) { return Tensor::zeros({}); });
                     }),
             contains("was frozen when DiLoCo was constructed"));
}

}  // namespace lockstep::testing
