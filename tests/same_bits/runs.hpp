#pragma once

// Short training runs whose weights are pinned. They are the smallest that still fork in each op,
// cut a product's depth into blocks, and have rows that are not whole vectors. A change that moves
// a hash changes every user's results, so it has to be meant.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/comm/threads.hpp"
#include "lockstep/dist/accumulate.hpp"
#include "lockstep/dist/zero.hpp"
#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/llama.hpp"
#include "lockstep/nn/convolutions.hpp"
#include "lockstep/nn/layers.hpp"
#include "lockstep/nn/matmul.hpp"
#include "lockstep/nn/normalization.hpp"
#include "lockstep/nn/pooling.hpp"
#include "lockstep/nn/quantize.hpp"
#include "lockstep/optim/adafactor.hpp"
#include "lockstep/optim/adamw.hpp"
#include "lockstep/optim/adamw8.hpp"
#include "lockstep/optim/schedule.hpp"
#include "lockstep/optim/sgd.hpp"

namespace lockstep::pinned {

enum class Network : std::uint8_t { gpt2, llama, convolutional, shared_prefixes };
enum class Numbers : std::uint8_t { fp32, fp64, bf16, fp16 };

using MakeOptimizer = std::shared_ptr<Optimizer> (*)(Module&, Comm<Threads>&, const ShardOptions&);

template <class Opt>
std::shared_ptr<Optimizer> make(Module& model, Comm<Threads>& comm, const ShardOptions& sharding) {
  typename Opt::Options options{.weight_decay = 0.03};
  if constexpr (requires { options.momentum; }) {
    options.momentum = 0.9;
  }
  return std::make_shared<ShardedOptimizer<Opt>>(0, model, comm, options, sharding);
}

struct Run {
  std::string_view name;
  Network network;
  MakeOptimizer optimizer;
  Numbers numbers;
  std::uint64_t hash;
  Matmul matmul = Matmul::fp32;
  BaseType base = BaseType::f32;  ///< With any other, the matrices are frozen.
};

inline constexpr std::array runs{
    Run{"gpt2 adamw fp32", Network::gpt2, make<AdamW>, Numbers::fp32, 0xd48f67754e3a8829U},
    Run{"gpt2 adafactor bf16", Network::gpt2, make<Adafactor>, Numbers::bf16, 0x61584d5821676dcbU},
    Run{"gpt2 sgd fp64", Network::gpt2, make<SGD>, Numbers::fp64, 0xe8e68726acd60894U},
    Run{"llama adamw8 fp32", Network::llama, make<AdamW8>, Numbers::fp32, 0xeb4dd6b673160374U},
    Run{"llama adamw fp16", Network::llama, make<AdamW>, Numbers::fp16, 0x94b10f87fc154c12U},
    Run{"shared prefixes adamw fp32", Network::shared_prefixes, make<AdamW>, Numbers::fp32,
        0x1f6e641a9612ddfcU},
    Run{"gpt2 adamw int16", Network::gpt2, make<AdamW>, Numbers::fp32, 0x1bf10a4306c09295U,
        Matmul::int16},
    Run{"shared prefixes sgd int8", Network::shared_prefixes, make<SGD>, Numbers::fp32,
        0x16a99066dcab4258U, Matmul::int8},
    Run{"llama adamw q8", Network::llama, make<AdamW>, Numbers::fp32, 0xaf463856c791a731U,
        Matmul::fp32, BaseType::q8},
    Run{"convolutional sgd fp32", Network::convolutional, make<SGD>, Numbers::fp32,
        0xc939ca3f60135df5U},
    Run{"convolutional adamw8 bf16", Network::convolutional, make<AdamW8>, Numbers::bf16,
        0x897dda4dbd1aa422U},
    Run{"convolutional adafactor fp64", Network::convolutional, make<Adafactor>, Numbers::fp64,
        0x578aff4dead842d1U},
};

inline constexpr std::size_t classes = 50;
inline constexpr std::size_t length = 70;

inline std::unique_ptr<Module> build(const Run& run) {
  if (run.network == Network::gpt2) {
    return std::make_unique<GPT2>(
        GPT2Config{.vocabulary = classes,
                   .positions = length,
                   .width = 44,
                   .layers = 1,
                   .heads = 4,
                   .inner = 410,
                   .gelu = run.numbers == Numbers::bf16 ? Gelu::erf : Gelu::tanh,
                   .embedding_dropout = 0.1,
                   .attention_dropout = 0.1,
                   .residual_dropout = 0.1});
  }
  if (run.network == Network::llama) {
    return std::make_unique<Llama>(LlamaConfig{.vocabulary = classes,
                                               .width = 42,
                                               .layers = 1,
                                               .heads = 6,
                                               .key_value_heads = 3,
                                               .head_width = 10,
                                               .inner = 390,
                                               .attention_dropout = 0.1});
  }
  if (run.network == Network::shared_prefixes) {
    LlamaConfig config{.vocabulary = classes,
                       .width = 42,
                       .layers = 2,
                       .heads = 6,
                       .key_value_heads = 3,
                       .head_width = 10,
                       .inner = 20,
                       .attention_dropout = 0.1};
    config.window = 40;
    config.windowed_layers = 1;
    return std::make_unique<Llama>(config);
  }
  auto network = std::make_unique<Sequential>();
  network->add<Conv2d>(3, 10, 3, Conv2d::Options{.padding = 1});
  network->add<BatchNorm2d>(10);
  network->add<ReLU>();
  network->add<Conv2d>(10, 12, 3);
  network->add<MaxPool2d>(2);
  network->add<Tanh>();
  network->add<Flatten>();
  network->add<Dropout>(0.2);
  network->add<Linear>(12 * 6 * 6, classes);
  return network;
}

inline Tensor random_classes(Shape shape, std::size_t count, Random random) {
  std::vector<std::int32_t> values(count);
  for (std::size_t index = 0; index < count; ++index) {
    values[index] = static_cast<std::int32_t>(random.below(classes, index));
  }
  return {std::move(shape), values};
}

/// Three documents that begin with the same `length` tokens, and whose last tokens count.
inline Tensor loss_of_tree(LanguageModel& model, Random random) {
  constexpr std::size_t own = 13;
  const Shape shape{1, length + 3 * own};
  const Tensor positions = Tensor::empty(shape, DType::int32);
  const Tensor targets = random_classes(shape, shape[1], random.fork(1));
  for (std::size_t token = 0; token < shape[1]; ++token) {
    const std::size_t position = token < length ? token : length + (token - length) % own;
    positions.mutable_values<std::int32_t>()[token] = static_cast<std::int32_t>(position);
    if (position < length + 6) {
      targets.mutable_values<std::int32_t>()[token] = ignored_index;
    }
  }
  return model.loss(random_classes(shape, shape[1], random), targets, positions);
}

inline Tensor loss_of(const Run& run, Module& model, Random random) {
  if (run.network == Network::convolutional) {
    const DType dtype = run.numbers == Numbers::fp64 ? DType::float64 : DType::float32;
    return cross_entropy(model(randn({8, 3, 14, 14}, random, dtype)),
                         random_classes({8}, 8, random.fork(1)));
  }
  if (run.network == Network::shared_prefixes) {
    return loss_of_tree(static_cast<LanguageModel&>(model), random);
  }
  return static_cast<LanguageModel&>(model).loss(
      random_classes({1, length}, length, random),
      random_classes({1, length}, length, random.fork(1)));
}

/// FNV-1a, over each step's loss and norm and then the trained weights.
inline std::uint64_t hash_of(const Run& run) {
  std::uint64_t hash = 0xcbf29ce484222325U;
  const auto take = [&](const std::vector<double>& values) {
    for (const std::byte byte : std::as_bytes(std::span(values))) {
      hash = (hash ^ static_cast<std::uint64_t>(byte)) * 0x100000001b3U;
    }
  };
  launch(1, [&](Comm<Threads>& comm) {
    manual_seed(7);
    const std::unique_ptr<Module> model = build(run);
    model->to(run.numbers == Numbers::fp64 ? DType::float64 : DType::float32);
    set_matmul(*model, run.matmul);
    for (const Parameter& parameter : model->parameters()) {
      if (run.base != BaseType::f32 && parameter.shape().size() == 2) {
        parameter.freeze();
      }
    }
    quantize_frozen(*model, run.base);
    constexpr std::array precisions{Precision::full, Precision::full, Precision::bf16,
                                    Precision::fp16};
    const auto optimizer =
        run.optimizer(*model, comm,
                      {.precision = precisions.at(static_cast<std::size_t>(run.numbers)),
                       .half_grads = run.numbers == Numbers::bf16});
    const Schedule schedule{.lr = 0.01, .min_lr = 0.001, .steps = 7};
    for (std::size_t step = 1; step <= 2; ++step) {
      optimizer->set_lr(schedule(step));
      optimizer->zero_grad();
      const double loss = accumulate(*model, split_batch(step, 1), [&](const MicroBatch& part) {
        return loss_of(run, *model, Random(step).fork(part.begin));
      });
      take({loss, optimizer->clip_grad_norm(0.5)});
      if (!optimizer->step()) {
        throw Error("a pinned run skipped a step, so its hash would not cover the optimizer");
      }
    }
    for (const Parameter& parameter : model->parameters()) {
      if (!parameter.frozen()) {
        take(optimizer->weights(parameter).to_vector());
      }
    }
  });
  return hash;
}

}  // namespace lockstep::pinned
