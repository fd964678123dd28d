// Four ordinary programs, as a user would port them. The ResNet and the encoder are examples.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "lockstep/nn.hpp"
#include "networks/layouts.hpp"
#include "support/catch.hpp"

namespace lockstep::testing {
namespace {

using networks::Outcome;
using networks::Ranks;
using networks::shard_over;
using networks::small_batch;

std::vector<MicroBatch> small_parts() {
  return split_batch(small_batch, networks::small_micro_batch);
}

Tensor rows_of(const Tensor& x, const MicroBatch& part) {
  return slice(x, 0, part.begin, part.end);
}

Outcome fit(Module& model, Optimizer& optimizer, const std::vector<MicroBatch>& parts,
            const LossFunction& loss, std::size_t steps) {
  Outcome outcome;
  for (std::size_t step = 0; step < steps; ++step) {
    outcome.losses.push_back(accumulate(model, parts, loss));
    optimizer.clip_grad_norm(5);
    optimizer.step();
  }
  outcome.evaluation = evaluate(model, parts, loss);
  outcome.add_state(model, optimizer);
  return outcome;
}

/// The last loss must be under `share` of the first.
void check_program(const std::function<Outcome(Ranks*)>& program, double share) {
  const networks::Comparison comparison = networks::compare_layouts(program);
  CHECK(comparison.alone.losses.back() < share * comparison.alone.losses.front());
  CHECK(comparison.same);
}

/// Pictures of [1, 4, 4], in which one column is lit.
Tensor columns() {
  const Tensor lit = argmax(rand({small_batch, 1, 1, 4}, Random(5)));
  return expand(one_hot(lit, 4, DType::float32), {-1, 1, 4, 4});
}

TEST_CASE("a tabular classifier with BatchNorm and class weights has one thread's bits on ranks") {
  const Tensor features = randn({small_batch, 5}, Random(1));
  const Tensor labels = argmax(slice(features, 1, 0, 3));
  const CrossEntropyOptions options{.weight = Tensor({3}, std::vector<float>{1, 5, 0.5}),
                                    .label_smoothing = 0.01};
  std::vector<MicroBatch> parts = small_parts();
  for (MicroBatch& part : parts) {
    part.weight = loss_weight(rows_of(labels, part), options);
  }
  check_program(
      [&](Ranks* ranks) {
        Sequential model;
        model.add<Linear>(5, 16);
        model.add<BatchNorm1d>(16).set_recompute();
        model.add<LeakyReLU>();
        model.add<Dropout>(0.1);
        model.add<Linear>(16, 3);
        const auto sharded = shard_over(ranks, model);
        RMSprop optimizer(model, {.lr = 0.005, .momentum = 0.5});
        return fit(
            model, optimizer, parts,
            [&](const MicroBatch& part) {
              return cross_entropy(model(rows_of(features, part)), rows_of(labels, part), options);
            },
            8);
      },
      0.7);
}

struct Autoencoder : Module {
  Autoencoder() {
    encoder.add<Conv2d>(1, 4, 3, Conv2d::Options{.stride = 2, .padding = 1});
    encoder.add<GroupNorm>(2, 4);
    encoder.add<SiLU>();
    encoder.add<Flatten>();
    encoder.add<Linear>(16, 4);
    decoder.add<Linear>(2, 12);
    decoder.add<ELU>();
    decoder.add<Unflatten>(Shape{3, 2, 2});
    decoder.add<ConvTranspose2d>(3, 1, 4, ConvTranspose2d::Options{.stride = 2, .padding = 1});
  }

  /// The negative of the evidence's lower bound.
  Tensor forward(const Tensor& x) override {
    const std::vector<Tensor> code = chunk(encoder(x), 2, 1);
    const Tensor& centre = code[0];
    const Tensor log_variance = clamp(code[1], -8, 8);
    const Tensor variance = exp(log_variance);
    const Tensor logits = decoder(centre + sqrt(variance) * randn_like(centre));
    const Tensor errors =
        sum(binary_cross_entropy_with_logits(logits, x, {.reduction = Reduction::none}), {1, 2, 3});
    const Tensor spread = variance - log_variance;
    return mean(errors + 0.5 * sum(spread + centre * centre - 1, 1));
  }

  Sequential& encoder = add_module<Sequential>("encoder");
  Sequential& decoder = add_module<Sequential>("decoder");
};

TEST_CASE("a variational autoencoder has one thread's bits on ranks") {
  const Tensor pictures = columns();
  check_program(
      [&](Ranks* ranks) {
        Autoencoder model;
        const auto sharded = shard_over(ranks, model);
        Adam optimizer(model, {.lr = 0.05});
        return fit(
            model, optimizer, small_parts(),
            [&](const MicroBatch& part) { return model(rows_of(pictures, part)); }, 8);
      },
      0.9);
}

TEST_CASE("a GAN with an averaged generator has one thread's bits on ranks") {
  const Tensor pictures = columns();
  const auto verdict = [](const Tensor& logits, double truth) {
    return binary_cross_entropy_with_logits(logits, Tensor::full(logits.shape(), truth));
  };
  check_program(
      [&](Ranks* ranks) {
        Sequential generator;
        generator.add<ConvTranspose2d>(3, 4, 2);
        generator.add<BatchNorm2d>(4);
        generator.add<ReLU>();
        generator.add<ConvTranspose2d>(4, 1, 2, ConvTranspose2d::Options{.stride = 2});
        generator.add<Sigmoid>();
        Sequential critic;
        critic.add<Conv2d>(1, 4, 2, Conv2d::Options{.stride = 2});
        critic.add<BatchNorm2d>(4);
        critic.add<LeakyReLU>(0.2);
        critic.add<Flatten>();
        critic.add<Linear>(16, 1);
        const auto sharded_generator = shard_over(ranks, generator);
        const auto sharded_critic = shard_over(ranks, critic);
        Averaged<Adam> improve_generator(generator, {{.lr = 0.002, .beta1 = 0.5}, 0.5});
        Adam improve_critic(critic, {.lr = 0.05, .beta1 = 0.5});
        const auto fakes = [&](const MicroBatch& part) {
          return generator(randn_like(zeros({part.size(), 3, 1, 1})));
        };
        const auto fooling = [&](const MicroBatch& part) {
          return verdict(critic(fakes(part)), 1);
        };
        Outcome outcome;
        for (int step = 0; step < 6; ++step) {
          outcome.losses.push_back(accumulate(critic, small_parts(), [&](const MicroBatch& part) {
            const Tensor both = concat({rows_of(pictures, part), fakes(part).detach()});
            const std::vector<Tensor> logits = chunk(critic(both), 2);
            const Tensor on_real = verdict(logits[0], 1);
            return on_real + verdict(logits[1], 0);
          }));
          improve_critic.step();
          outcome.state.push_back(accumulate(generator, small_parts(), fooling));
          improve_generator.step();
        }
        critic.eval();
        with_averaged_weights(improve_generator, [&] {
          outcome.evaluation = evaluate(generator, small_parts(), fooling);
          outcome.add_state(generator, improve_generator);
        });
        outcome.add_state(generator, improve_generator);
        outcome.add_state(critic, improve_critic);
        return outcome;
      },
      0.8);
}

struct Tagger : Module {
  Tensor forward(const Tensor& ids) override {
    const Tensor lengths = sum((ids != 0).copy(DType::float32), 1).copy(DType::int64);
    return tags(lstm.run(words(ids), {.lengths = lengths}).output);
  }

  Embedding& words = add_module<Embedding>("words", 4, 3);
  LSTM& lstm = add_module<LSTM>(
      "lstm", 3, 4,
      LSTM::Options{.num_layers = 2, .batch_first = true, .dropout = 0.1, .bidirectional = true});
  Linear& tags = add_module<Linear>("tags", 8, 4);
};

TEST_CASE("an LSTM tagger of unequal lengths has one thread's bits on ranks") {
  const Tensor tokens = argmax(rand({small_batch, 3, 4}, Random(2)));
  const Tensor lengths = argmax(rand({small_batch, 1, 3}, Random(3)));
  const Tensor ids = masked_fill(clamp(tokens, 1), arange(3) > lengths, 0);
  const Tensor targets = masked_fill(ids, ids == 0, ignored_index);
  std::vector<MicroBatch> parts = small_parts();
  for (MicroBatch& part : parts) {
    part.weight = loss_weight(rows_of(targets, part));
  }
  check_program(
      [&](Ranks* ranks) {
        Tagger model;
        const auto sharded = shard_over(ranks, model);
        Adam optimizer(model, {.lr = 0.1});
        return fit(
            model, optimizer, parts,
            [&](const MicroBatch& part) {
              return cross_entropy(model(rows_of(ids, part)), rows_of(targets, part));
            },
            4);
      },
      0.8);
}

}  // namespace
}  // namespace lockstep::testing
