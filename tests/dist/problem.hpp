#pragma once

// A training problem, and two ways to solve it: on one thread with a plain optimizer and no Comm,
// and on ranks. The first is the reference for the second.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "comm/ranks.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/dist/ddp.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/nn/layers.hpp"
#include "lockstep/optim/adafactor.hpp"
#include "lockstep/optim/adamw8.hpp"
#include "lockstep/optim/sgd.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {

/// 3 inputs, 2 outputs and 44 parameters.
struct Perceptron : Sequential {
  Perceptron() {
    add<Linear>(3, 7);
    add<Tanh>();
    add<Linear>(7, 2);
    to(DType::float64);
  }
};

/// The samples `begin` to `end` of a step's endless batch.
inline Tensor rows_of(std::uint64_t stream, const MicroBatch& part, std::size_t width) {
  return slice(noise({part.end, width}, stream), 0, part.begin, part.end);
}

inline Tensor regression_loss(Module& model, std::size_t step, const MicroBatch& part) {
  return mse_loss(model(rows_of(2 * step, part, 3)), rows_of(2 * step + 1, part, 2));
}

template <class Model>
std::unique_ptr<Module> make_model() {
  return std::make_unique<Model>();
}

struct Problem {
  std::function<std::unique_ptr<Module>()> model = make_model<Perceptron>;
  std::function<Tensor(Module&, std::size_t step, const MicroBatch&)> loss = regression_loss;
  std::vector<MicroBatch> parts = split_batch(11, 2);
  std::size_t steps = 3;
  double clip = 0;
};

inline constexpr GPT2Config dropping_gpt{.vocabulary = 19,
                                         .positions = 6,
                                         .width = 12,
                                         .layers = 2,
                                         .heads = 2,
                                         .embedding_dropout = 0.1,
                                         .attention_dropout = 0.1,
                                         .residual_dropout = 0.1};

inline Tensor language_loss(Module& model, std::size_t step, const MicroBatch& part) {
  auto& language = dynamic_cast<LanguageModel&>(model);
  const std::size_t time = language.positions();
  const auto tokens = [&](std::size_t shift) {
    std::vector<std::int32_t> ids;
    for (std::size_t place = part.begin * time; place < part.end * time; ++place) {
      ids.push_back(
          static_cast<std::int32_t>((place * place + step + shift) % language.vocabulary()));
    }
    return integers({part.size(), time}, ids);
  };
  return language.loss(tokens(0), tokens(1));
}

/// A float32 GPT with a tied head, dropout and clipping, on a batch that nothing divides.
inline Problem gpt_problem(bool recompute = false) {
  return {.model =
              [=] {
                auto model = std::make_unique<GPT2>(dropping_gpt);
                model->recompute_blocks(recompute);
                return model;
              },
          .loss = language_loss,
          .clip = 0.5};
}

/// One optimizer with its options, in both forms.
struct Method {
  std::function<std::unique_ptr<Optimizer>(Module&)> plain;
  std::function<std::unique_ptr<Optimizer>(int, Module&, TestComm&, const ShardOptions&)> sharded;
};

template <class Opt>
Method method(const typename Opt::Options& options = {}) {
  return {[=](Module& model) { return std::make_unique<Opt>(model, options); },
          [=](int stage, Module& model, TestComm& comm, const ShardOptions& sharding) {
            return std::make_unique<ShardedOptimizer<Opt>>(stage, model, comm, options, sharding);
          }};
}

inline Numbers weights_of(const std::vector<Parameter>& parameters, Optimizer& optimizer) {
  Numbers all;
  for (const Parameter& parameter : parameters) {
    const Numbers values = optimizer.weights(parameter).to_vector();
    all.insert(all.end(), values.begin(), values.end());
  }
  return all;
}

/// The final weights, followed by each step's loss and any gradient norm.
inline Numbers solve(const Problem& problem, Module& model, Optimizer& optimizer,
                     const std::function<void(std::size_t)>& before_step = {}) {
  Numbers log;
  for (std::size_t step = 0; step < problem.steps; ++step) {
    if (before_step) {
      before_step(step);
    }
    log.push_back(accumulate(model, problem.parts, [&](const MicroBatch& part) {
      return problem.loss(model, step, part);
    }));
    if (problem.clip > 0) {
      log.push_back(optimizer.clip_grad_norm(problem.clip));
    }
    optimizer.step();
  }
  optimizer.finish();
  Numbers result = weights_of(model.parameters(), optimizer);
  result.insert(result.end(), log.begin(), log.end());
  return result;
}

inline Numbers solve_alone(const Problem& problem, const Method& how) {
  manual_seed(0);
  const std::unique_ptr<Module> model = problem.model();
  return solve(problem, *model, *how.plain(*model));
}

inline Outcome<Numbers> try_on_ranks(const Problem& problem, const Method& how, int world,
                                     int stage, const ShardOptions& sharding = {}) {
  return outcome_of(world, [&](TestComm& comm) {
    manual_seed(0);
    const std::unique_ptr<Module> model = problem.model();
    return solve(problem, *model, *how.sharded(stage, *model, comm, sharding));
  });
}

/// What every rank got. They must all get the same.
inline Numbers solve_on_ranks(const Problem& problem, const Method& how, int world, int stage,
                              const ShardOptions& sharding = {}) {
  const Outcome<Numbers> outcome = try_on_ranks(problem, how, world, stage, sharding);
  REQUIRE(outcome.errors == std::vector<std::string>(world));
  for (const Numbers& result : outcome.results) {
    REQUIRE(bits_of(result) == bits_of(outcome.results.front()));
  }
  return outcome.results.front();
}

/// Checks that every stage on each of `worlds` gives the bits of `expected`.
inline void check_everywhere(const Problem& problem, const Method& how, const Numbers& expected,
                             const std::vector<int>& worlds, const ShardOptions& sharding = {}) {
  for (const int world : worlds) {
    for (int stage = 0; stage <= 3; ++stage) {
      CAPTURE(world, stage);
      CHECK(bits_of(solve_on_ranks(problem, how, world, stage, sharding)) == bits_of(expected));
    }
  }
}

inline double distance(const Numbers& left, const Numbers& right) {
  return gap(doubles({left.size()}, left), doubles({right.size()}, right));
}

/// A model that is only one vector of weights, which it multiplies by its input.
struct Weights : Module {
  explicit Weights(const Numbers& values, DType dtype = DType::float64)
      : w(add_parameter("w", Parameter(doubles({values.size()}, values).copy(dtype)))) {}
  Tensor forward(const Tensor& x) override { return sum(w * x.copy(w.dtype())); }

  Parameter& w;
};

}  // namespace lockstep::testing
