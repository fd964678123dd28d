#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "lockstep/lockstep.hpp"
#include "lockstep/nn/adapters.hpp"
#include "lockstep/nn/quantize.hpp"
#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace log_probs_tests {

using namespace lockstep;
using namespace lockstep::testing;

/// The targets' entries in log_softmax of the whole `logits`, and 0 for ignored ones.
Tensor from_logits(const Tensor& logits, const Tensor& targets) {
  Numbers one_hot(logits.numel(), 0);
  const Numbers classes = targets.to_vector();
  for (std::size_t row = 0; row < classes.size(); ++row) {
    if (classes[row] != ignored_index) {
      one_hot[row * logits.size(-1) + static_cast<std::size_t>(classes[row])] = 1;
    }
  }
  return sum(log_softmax(logits) * doubles(logits.shape(), one_hot).copy(logits.dtype()), -1);
}

/// Random targets, of which the first `ignored` in each row do not count.
Tensor targets_of(std::size_t batch, std::size_t time, std::size_t vocabulary,
                  std::size_t ignored) {
  std::vector<std::int32_t> ids;
  for (std::size_t index = 0; index < batch * time; ++index) {
    const auto id = static_cast<std::int32_t>(Random(7).below(vocabulary, index));
    ids.push_back(index % time < ignored ? ignored_index : id);
  }
  return integers({batch, time}, ids);
}

/// `values`, and then the gradients of a sum in which each has a weight of its own.
Tensor with_gradients(const Tensor& values, std::vector<Parameter> parameters) {
  std::erase_if(parameters, [](const Parameter& parameter) { return parameter.frozen(); });
  Numbers all = values.to_vector();
  sum(values * noise(values.shape(), 9).copy(values.dtype())).backward();
  const Numbers gradients = take_gradients(parameters);
  all.insert(all.end(), gradients.begin(), gradients.end());
  return doubles({all.size()}, all);
}

const std::vector<std::string> routes{"plain",  "tied",         "split",      "tied and split",
                                      "frozen", "head adapter", "token rows", "quantised"};

std::unique_ptr<LanguageModel> model_for(const std::string& route, std::size_t vocabulary,
                                         const TensorParallel& parallel = TensorParallel(2)) {
  manual_seed(0);
  auto model = std::make_unique<Llama>(LlamaConfig{.vocabulary = vocabulary,
                                                   .positions = 2048,
                                                   .width = 32,
                                                   .layers = 1,
                                                   .heads = 2,
                                                   .key_value_heads = 2,
                                                   .inner = 32,
                                                   .tied_head = route.starts_with("tied")});
  if (route.ends_with("split")) {
    model->split(parallel);
  } else if (route == "head adapter") {
    add_adapters(*model, {.rank = 2, .targets = {"lm_head", "up_proj"}});
  } else if (route == "token rows") {
    add_adapters(*model, {.rank = 2, .tokens = {3, 8}});
  } else if (route == "frozen" || route == "quantised") {
    add_adapters(*model, {.rank = 2});
  }
  if (route == "quantised") {
    quantize_frozen(*model, BaseType::q8);
  }
  return model;
}

TEST_CASE("log-probabilities and their gradients are those of the whole logits, on every route") {
  const std::string route = GENERATE(from_range(routes));
  const std::size_t ignored = GENERATE(0, 1, 5, 6);  // From 5, the rows that count are gathered.
  CAPTURE(route, ignored);
  const auto model = model_for(route, 64);
  std::uint64_t seed = 0;
  for (const Parameter& parameter : model->parameters()) {
    if (!parameter.frozen()) {
      parameter.assign((noise(parameter.shape(), ++seed) * 0.2).copy(DType::float32));
    }
  }
  const Tensor ids = random_ids(2, 6, 64);
  const Tensor targets = targets_of(2, 6, 64, ignored);
  const Tensor expected = with_gradients(from_logits((*model)(ids), targets), model->parameters());
  const Tensor found = model->log_probs(ids, targets);
  CHECK(found.shape() == Shape{2, 6});
  const Bits recorded = bits_of(found.to_vector());
  CHECK(gap(with_gradients(found, model->parameters()), expected) < 2e-5);
  const NoGrad no_grad;
  CHECK(bits_of(model->log_probs(ids, targets).to_vector()) == recorded);
}

TEST_CASE("the head's log-probabilities are the same in one block or many") {
  const std::size_t most_tokens = GENERATE(1, 3, 7);
  const std::string kind = GENERATE("trained", "frozen", "adapted");
  CAPTURE(most_tokens, kind);
  const Parameter x(noise({1, 7, 3}, 1));
  const Parameter weight(noise({19, 3}, 2));
  const Parameter a(noise({2, 3}, 3));
  const Parameter b(noise({19, 2}, 4));
  detail::LinearOperands head{kind == "trained" ? Tensor(weight) : weight.detach()};
  std::vector<Parameter> trained{x};
  if (kind == "trained") {
    trained.push_back(weight);
  } else if (kind == "adapted") {
    head.adapter = {.a = a, .b = b, .ops = &detail::low_rank_ops};
    trained.insert(trained.end(), {a, b});
  }
  const Tensor targets = targets_of(1, 7, 19, 1);
  const Tensor logits = linear(x, head.weight);
  const Tensor expected = with_gradients(
      from_logits(kind == "adapted" ? logits + linear(linear(x, a), b) : logits, targets), trained);
  const Tensor found =
      detail::head_loss(x, head, targets, most_tokens, {}, detail::HeadOutput::log_probs);
  CHECK(gap(with_gradients(found, trained), expected) < 1e-12);
}

TEST_CASE("packed documents have the log-probabilities that each has alone") {
  const auto model = small_model(1);
  const Tensor ids = random_ids(2, 4, 11);
  const Tensor targets = targets_of(2, 4, 11, 1);
  const Tensor packed = model->log_probs(reshape(ids, {1, 8}), reshape(targets, {1, 8}),
                                         integers({1, 8}, {0, 1, 2, 3, 0, 1, 2, 3}));
  CHECK(gap(reshape(packed, {2, 4}), from_logits((*model)(ids), targets)) < 1e-12);
  CHECK_THROWS_WITH(model->log_probs(ids, reshape(targets, {1, 8})),
                    contains("log_probs: the ids"));
}

/// The losses and the weights of two steps on a loss that is not linear in the log-probabilities.
Bits trained_on(const std::string& route, int world, const MeshShape& shape, int stage) {
  std::vector<Numbers> results(static_cast<std::size_t>(world));
  launch(world, [&](Comm<Threads>& comm) {
    Mesh mesh(comm, shape);
    const auto model = model_for(route, 64, tensor_parallel(mesh.tensor, 2));
    ShardedModel sharded = shard(*model, mesh, {.stage = stage});
    SGD optimizer(sharded, {.lr = 0.1});
    Numbers& mine = results[static_cast<std::size_t>(comm.rank())];
    for (int step = 0; step < 2; ++step) {
      mine.push_back(accumulate(*model, split_batch(3, 1), [&](const MicroBatch& part) {
        const Tensor each = model->log_probs(random_ids(2, 6, 64, part.begin),
                                             targets_of(2, 6, 64, 2 * part.begin));
        return mean(tanh(sum(each, 1) * 0.05));
      }));
      optimizer.step();
    }
    for (const Parameter& parameter : model->parameters()) {
      if (!parameter.frozen()) {
        const Numbers weights = optimizer.weights(parameter).to_vector();
        mine.insert(mine.end(), weights.begin(), weights.end());
      }
    }
  });
  return bits_of(results[0]);
}

TEST_CASE("training on log-probabilities gives the same bits in any layout") {
  const std::string route = GENERATE(from_range(routes));
  CAPTURE(route);
  const Bits alone = trained_on(route, 1, {}, 0);
  CHECK((trained_on(route, 2, {}, 3) == alone));
  CHECK((trained_on(route, 2, {.pipeline = 2}, 1) == alone));
  if (route.ends_with("split")) {
    CHECK((trained_on(route, 4, {.pipeline = 2, .tensor = 2}, 0) == alone));
  }
}

TEST_CASE("log-probabilities never hold all the logits, and take the memory that the loss does") {
  const std::string route = GENERATE("plain", "split", "head adapter", "quantised");
  CAPTURE(route);
  constexpr std::size_t vocabulary = 32'768;
  constexpr std::size_t tokens = 1024;
  const auto model = model_for(route, vocabulary);
  const Tensor ids = random_ids(16, tokens / 16, vocabulary);
  const auto peak = [&](const auto& loss) {
    model->zero_grad();
    return activation_peak([&] { loss().backward(); });
  };
  const std::size_t each = peak([&] { return sum(model->log_probs(ids, ids)); });
  CHECK(each < tokens * vocabulary * sizeof(float) * 6 / 10);
  CHECK(each <= peak([&] { return model->loss(ids, ids); }) + 64 * tokens);
}

}  // namespace log_probs_tests
