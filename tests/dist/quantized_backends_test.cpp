// Frozen weights in bf16, q8 and q4, alone and sharded.

#include "dist/programs.hpp"
#include "lockstep/nn/quantize.hpp"
#include "lockstep/plan/plan.hpp"

namespace lockstep::testing::quantized {
namespace {

/// A GPT with a tied head, in which only the norms and biases train.
std::unique_ptr<Module> frozen_gpt(BaseType type) {
  auto model = std::make_unique<GPT2>(dropping_gpt);
  for (const Parameter& parameter : model->parameters()) {
    parameter.freeze(parameter.shape().size() == 2);
  }
  quantize_frozen(*model, type);
  return model;
}

Problem problem_in(BaseType type) {
  return {.model = [type] { return frozen_gpt(type); },
          .loss = language_loss,
          .parts = split_batch(3, 1),
          .steps = 2};
}

/// The same model in float32, with the values that the packed weights stand for.
std::unique_ptr<Module> unpacked_twin(const Module& packed) {
  std::unique_ptr<Module> twin = frozen_gpt(BaseType::f32);
  const std::vector<Parameter> from = packed.parameters();
  const std::vector<Parameter> to = twin->parameters();
  for (std::size_t index = 0; index < to.size(); ++index) {
    to[index].assign(detail::whole_copy(from[index]));
  }
  return twin;
}

/// The gradients of the trained parameters, and then the loss.
Numbers gradients_and_loss(Module& model) {
  manual_seed(1);
  const Tensor loss = language_loss(model, 0, {0, 3});
  loss.backward(0.75);
  std::vector<Parameter> trained = model.parameters();
  std::erase_if(trained, [](const Parameter& one) { return one.shape().size() == 2; });
  return joined(take_gradients(trained), {loss.item()});
}

std::string error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what();
  }
  return "";
}

}  // namespace

TEST_CASE("a packed model has the loss and gradients of the values that it stands for") {
  for (const BaseType type : {BaseType::bf16, BaseType::q8, BaseType::q4}) {
    CAPTURE(name_of(type));
    manual_seed(0);
    const auto packed = frozen_gpt(type);
    const auto twin = unpacked_twin(*packed);
    const Numbers expected = gradients_and_loss(*twin);
    const Numbers found = gradients_and_loss(*packed);
    const double largest =
        distance(Numbers(expected.begin(), expected.end() - 1), Numbers(expected.size() - 1));
    CHECK(distance(found, expected) <= (type == BaseType::bf16 ? 0 : 0.02 * largest));
    twin->freeze(false);  // The head then takes the ordinary way through backward.
    CHECK(distance(gradients_and_loss(*twin), expected) < 1e-5 * largest);
  }
}

TEST_CASE("a packed base trains to one thread's bits at every stage, and from disk") {
  const Method adam = method<AdamW8>({.lr = 0.01});
  const TempFolder folder;
  for (const BaseType type : {BaseType::bf16, BaseType::q8, BaseType::q4}) {
    CAPTURE(name_of(type));
    const Problem problem = problem_in(type);
    const Numbers expected = solve_alone(problem, adam);
    if (type == BaseType::q4) {
      check_everywhere(problem, adam, expected, {3});
    }
    CHECK(bits_of(solve_on_ranks(problem, adam, 2, 3, {.offload = folder.path()})) ==
          bits_of(expected));
  }
}

TEST_CASE("packed weights that were in memory are sharded, and outlive their shards") {
  check_program({3}, [](Ranked& ranked) {
    Linear layer(70, 5);
    layer.weight.assign(noise({5, 70}, 1));
    layer.weight.freeze();
    quantize_frozen(layer, BaseType::q8);
    ranked.shard(layer).reset();
    return joined(all_weights(layer), layer(noise({2, 70}, 2).copy(DType::float32)).to_vector());
  });
}

TEST_CASE("a weight is packed with no float32 copy, into the bytes that the plan says") {
  Linear layer(1024, 2048);
  layer.weight.freeze();
  quantize_frozen(layer, BaseType::q4);
  constexpr std::size_t bytes =
      std::size_t{2048} * (4 + 32 + 512 + sizeof(float));  // With the bias.
  CHECK(plan<SGD>(layer, {})[0].held.params == bytes);
  const std::size_t before = memory_usage().live.total();
  reset_peak_memory();
  layer(Tensor::zeros({1, 1024}));
  CHECK(memory_usage().live.total() - before == bytes);
  CHECK(memory_usage().peak - before < 2 * bytes);
}

TEST_CASE("what a packed weight cannot do is an error that names it") {
  Linear layer(4, 4);
  layer.weight.freeze();
  quantize_frozen(layer, BaseType::q8);
  const Tensor x = Tensor::zeros({1, 8});
  for (const std::function<void()>& misuse : std::vector<std::function<void()>>{
           [&] { layer.freeze(false); }, [&] { layer.to(DType::float64); },
           [&] { sum(layer.weight); },
           [&] {
             layer.weight.assign(Tensor::zeros({4, 4}));
           },
           [&] {
             linear(x, reshape(layer.weight, {2, 8}));
           },
           [&] { quantize_frozen(layer, BaseType::q4); }}) {
    const std::string error = error_of(misuse);
    CAPTURE(error);
    CHECK((error.find("weight") != std::string::npos &&
           error.find("held as q8") != std::string::npos));
  }
  const auto mixed =
      try_on_ranks(problem_in(BaseType::q8), method<SGD>(), 1, 0, {.precision = Precision::bf16});
  CHECK(mixed.errors[0].find("needs Precision::full") != std::string::npos);
}

}  // namespace lockstep::testing::quantized
