#include "lockstep/parallel/tensor_parallel.hpp"

#include <cstring>
#include <functional>
#include <memory>
#include <vector>

#include "comm/ranks.hpp"
#include "lockstep/io/weights.hpp"
#include "models/small_models.hpp"

namespace split_models {

using namespace lockstep;

/// GPT-2, an untied Llama with biases and a padding token, and a model with norms of its heads.
std::unique_ptr<LanguageModel> model_of(int family, double dropout) {
  manual_seed(3);
  if (family == 0) {
    GPT2Config config{
        .vocabulary = 13, .positions = 8, .width = 8, .layers = 2, .heads = 4, .inner = 9};
    config.attention_dropout = config.residual_dropout = dropout;
    return testing::scrambled<GPT2>(config);
  }
  LlamaConfig config = family == 1 ? testing::small_llama : testing::small_gemma;
  config.vocabulary = 13;
  config.heads = 8;
  config.key_value_heads = 4;
  config.attention_dropout = dropout;
  config.tied_head = family == 2;
  config.attention_bias = config.mlp_bias = family == 1;
  config.padding_token = 5;
  return testing::scrambled<Llama>(config);
}

Tensor loss_of(LanguageModel& model) {
  const Tensor targets = testing::random_ids(2, 7, 13, 1);
  targets.mutable_values<std::int32_t>()[3] = ignored_index;
  return model.loss(testing::random_ids(2, 7, 13), targets);
}

/// The weights as `save_weights` would write them, after a step down the gradient.
std::vector<double> stepped_weights(LanguageModel& model) {
  loss_of(model).backward();
  for (const Parameter& parameter : model.parameters()) {
    parameter.assign(parameter - parameter.grad());
  }
  std::vector<double> all;
  for (const detail::Exported& tensor : detail::exported_tensors(model)) {
    const std::size_t first = all.size();
    all.resize(first + tensor.spec.bytes() / sizeof(double));
    detail::for_each_window({0, all.size() - first}, 11, [&](Range window) {
      tensor.fill(window, reinterpret_cast<std::byte*>(&all[first + window.begin]));
    });
  }
  return all;
}

double largest_difference(const std::vector<double>& left, const std::vector<double>& right) {
  REQUIRE(left.size() == right.size());
  double largest = 0;
  for (std::size_t index = 0; index < left.size(); ++index) {
    largest = std::max(largest, std::abs(left[index] - right[index]));
  }
  return largest;
}

TEST_CASE("a split model has the logits and gradients of the whole one, and saves as it does") {
  const int family = GENERATE(0, 1, 2);
  const auto whole = model_of(family, 0);
  const auto split = model_of(family, 0);
  split->split(TensorParallel(4));
  const Tensor ids = testing::random_ids(1, 5, 13);
  KeyValueCache cache;
  split->next_logits(slice(ids, 1, 0, 4), cache);
  CHECK(largest_difference(split->next_logits(slice(ids, 1, 4, 5), cache).to_vector(),
                           slice((*whole)(ids), 1, 4, 5).to_vector()) < 1e-11);
  CHECK(largest_difference(stepped_weights(*split), stepped_weights(*whole)) < 1e-11);
}

TEST_CASE("a split model starts from the weights of the whole one") {
  const auto first_loss = [](std::size_t slices) {
    manual_seed(1);
    GPT2 model({.vocabulary = 13,
                .positions = 8,
                .width = 12,
                .layers = 1,
                .heads = 3,
                .init_deviation = 1});
    model.split(TensorParallel(slices));
    return loss_of(model).item();
  };
  CHECK(first_loss(3) == Approx(first_loss(1)).epsilon(1e-5));
  CHECK_THROWS_WITH(first_loss(2),
                    contains("key-value heads (3) must be a multiple of the slices (2)"));
}

TEST_CASE("any number of ranks that divides the slices gives the same bits") {
  const int family = GENERATE(0, 2);
  // The loss, and the gradients of the parameters that rank `rank` of `ranks` holds.
  const auto gradients = [=](const TensorParallel& parallel, std::size_t rank, std::size_t ranks) {
    const auto model = model_of(family, 0.2);
    model->split(parallel);
    model->recompute_blocks(ranks == 2);
    const Tensor loss = loss_of(*model);
    loss.backward();
    std::vector<double> all{loss.item()};
    for (const Parameter& parameter : model->parameters()) {
      const auto& place = detail::state_of(parameter).slice;
      if (!place || place->index % ranks == rank) {
        const std::vector<double> gradient = parameter.grad().to_vector();
        all.insert(all.end(), gradient.begin(), gradient.end());
      }
    }
    return all;
  };
  for (const int world : {2, 4}) {
    const auto results = results_of(world, [&](TestComm& comm) {
      return gradients(tensor_parallel(comm, 4), comm.rank(), comm.size());
    });
    for (int rank = 0; rank < world; ++rank) {
      const std::vector<double> alone = gradients(TensorParallel(4), rank, world);
      REQUIRE(results[rank].size() == alone.size());
      CHECK(std::memcmp(results[rank].data(), alone.data(), alone.size() * sizeof(double)) == 0);
    }
  }
  check_all_failed(outcome_of(2, [](TestComm& comm) { tensor_parallel(comm, 3); }),
                   {"slices (3) must be a positive multiple"});
}

TEST_CASE("an input that only some slices use gets their gradient") {
  const auto gradient = [](const TensorParallel& parallel) {
    const Parameter x({1}, Init::constant(3));
    const Tensor y = recompute([=] {
      return parallel.sum({x}, [](std::size_t slice, const std::vector<Tensor>& inputs) {
        return slice == 1 ? inputs[0] * inputs[0] : Tensor::zeros({1});
      });
    });
    sum(y).backward();
    return x.grad().defined() ? x.grad().to_vector() : std::vector<double>{};
  };
  const std::vector<double> expected{6};
  CHECK(gradient(TensorParallel(2)) == expected);
  CHECK(results_of(2, [&](TestComm& comm) { return gradient(tensor_parallel(comm)); }) ==
        std::vector(2, expected));
}

TEST_CASE("a slice may not take a tensor that needs a gradient from outside its inputs") {
  const Parameter weight({1}, Init::constant(3));
  for (const Tensor& outside : {Tensor(weight), weight * 2}) {
    const auto slice = [&](std::size_t, const std::vector<Tensor>&) { return outside + 1; };
    CHECK_THROWS_WITH(TensorParallel(2).sum({}, slice), contains("among the inputs"));
    const auto itself = [&](std::size_t, const std::vector<Tensor>&) { return outside; };
    CHECK_THROWS_WITH(TensorParallel(2).sum({outside}, itself), contains("among the inputs"));
  }
  const Tensor twice = weight * 2;
  const auto slice = [&](std::size_t, const std::vector<Tensor>&) { return twice + 1; };
  CHECK_THROWS_WITH(TensorParallel(2).sum({twice}, slice), contains("use the copy"));
}

TEST_CASE("a parameter among the inputs gets every slice's gradient, even if read directly") {
  const auto gradient = [](const TensorParallel& parallel) {
    const Parameter x({1}, Init::constant(3));
    const Tensor y = recompute([=] {
      return parallel.sum({x}, [x](std::size_t slice, const std::vector<Tensor>&) {
        return slice == 1 ? x * x : x * 5;
      });
    });
    sum(y).backward();
    return x.grad().to_vector();
  };
  const std::vector<double> expected{2 * 3 + 5};
  CHECK(gradient(TensorParallel(2)) == expected);
  CHECK(results_of(2, [&](TestComm& comm) { return gradient(tensor_parallel(comm)); }) ==
        std::vector(2, expected));
}

}  // namespace split_models
