#include <cmath>
#include <map>
#include <numeric>
#include <string>

#include "models/small_models.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {
namespace {

/// A model's parameters by name. An unknown name gives an undefined tensor, as for a missing bias.
struct Weights {
  std::map<std::string, Tensor> all;

  explicit Weights(const Module& model) {
    for (const Named<Parameter>& entry : model.named_parameters()) {
      all[entry.name] = entry.value;
    }
  }
  Tensor operator()(const std::string& name) const {
    return all.contains(name) ? all.at(name) : Tensor();
  }
};

/// GPT-2 from its definition, in unfused ops.
Tensor plain_logits(const GPT2Config& config, const Weights& weights, const Tensor& ids) {
  const auto norm = [&](const Tensor& x, const std::string& name) {
    return layer_norm(x, weights(name + ".weight"), weights(name + ".bias"), config.epsilon);
  };
  const auto project = [&](const Tensor& x, const std::string& name) {
    return matmul(x, weights(name + ".weight")) + weights(name + ".bias");
  };
  const Tensor tokens = weights("transformer.wte.weight");
  const std::size_t width = config.width;
  const auto heads = static_cast<double>(config.heads);
  Tensor x = embedding(ids, tokens) + slice(weights("transformer.wpe.weight"), 0, 0, ids.size(1));
  for (std::size_t layer = 0; layer < config.layers; ++layer) {
    const std::string block = "transformer.h." + std::to_string(layer);
    const Tensor qkv = project(norm(x, block + ".ln_1"), block + ".attn.c_attn");
    double scale = config.scale_attention ? std::sqrt(heads / static_cast<double>(width)) : 1;
    scale /= config.scale_by_layer ? static_cast<double>(layer + 1) : 1;
    x = x + project(plain_attention(slice(qkv, 2, 0, width), slice(qkv, 2, width, 2 * width),
                                    slice(qkv, 2, 2 * width, 3 * width), config.heads, config.heads,
                                    scale),
                    block + ".attn.c_proj");
    const Tensor inner = project(norm(x, block + ".ln_2"), block + ".mlp.c_fc");
    x = x + project(gelu(inner, config.gelu), block + ".mlp.c_proj");
  }
  return linear(norm(x, "transformer.ln_f"), config.tied_head ? tokens : weights("lm_head.weight"));
}

Tensor plain_rotary(const Tensor& x, std::size_t width, double theta) {
  const std::size_t half = width / 2;
  Numbers cosines;
  Numbers sines;
  for (std::size_t position = 0; position < x.size(1); ++position) {
    for (std::size_t index = 0; index < width; ++index) {
      const double angle =
          static_cast<double>(position) /
          std::pow(theta, static_cast<double>(index % half) / static_cast<double>(half));
      cosines.push_back(std::cos(angle));
      sines.push_back(std::sin(angle));
    }
  }
  const Tensor heads = reshape(x, {x.size(0), x.size(1), x.size(2) / width, width});
  const Tensor turned = concat({-slice(heads, 3, half, width), slice(heads, 3, 0, half)}, 3);
  const Shape table{x.size(1), 1, width};
  return flatten(heads * doubles(table, cosines) + turned * doubles(table, sines), 2);
}

/// Llama from its definition, in unfused ops.
Tensor plain_logits(const LlamaConfig& config, const Weights& weights, const Tensor& ids) {
  const auto norm = [&](const Tensor& x, const std::string& name) {
    return x / sqrt(mean(x * x, -1, true) + config.epsilon) * weights(name + ".weight");
  };
  const auto project = [&](const Tensor& x, const std::string& name, bool with_bias) {
    return linear(x, weights(name + ".weight")) +
           (with_bias ? weights(name + ".bias") : doubles({}, {0}));
  };
  const Tensor tokens = weights("model.embed_tokens.weight");
  Tensor x = embedding(ids, tokens);
  for (std::size_t layer = 0; layer < config.layers; ++layer) {
    const std::string block = "model.layers." + std::to_string(layer);
    const auto attention = [&](const Tensor& in, const char* name) {
      return project(in, block + ".self_attn." + name, config.attention_bias);
    };
    const auto mlp = [&](const Tensor& in, const char* name) {
      return project(in, block + ".mlp." + name, config.mlp_bias);
    };
    Tensor in = norm(x, block + ".input_layernorm");
    const Tensor q = plain_rotary(attention(in, "q_proj"), config.head_width, config.theta);
    const Tensor k = plain_rotary(attention(in, "k_proj"), config.head_width, config.theta);
    const double scale = 1 / std::sqrt(static_cast<double>(config.head_width));
    x = x + attention(plain_attention(q, k, attention(in, "v_proj"), config.heads,
                                      config.key_value_heads, scale),
                      "o_proj");
    in = norm(x, block + ".post_attention_layernorm");
    x = x + mlp(silu(mlp(in, "gate_proj")) * mlp(in, "up_proj"), "down_proj");
  }
  return linear(norm(x, "model.norm"), config.tied_head ? tokens : weights("lm_head.weight"));
}

template <class Model>
void check_against_definition(const typename Model::Config& config) {
  const auto model = scrambled<Model>(config);
  const Tensor ids = random_ids(2, 5, config.vocabulary);
  const Tensor targets = random_ids(2, 5, config.vocabulary, 1);
  targets.mutable_values<std::int32_t>()[3] = ignored_index;
  const auto results = [&](const Tensor& loss) {
    loss.backward(3);
    Numbers all = take_gradients(model->parameters());
    all.push_back(loss.item());
    return doubles({all.size()}, all);
  };
  const Tensor expected = plain_logits(config, Weights(*model), ids);
  CHECK(gap((*model)(ids.copy(DType::int64)), expected) < 1e-12);
  CHECK(gap(results(model->loss(ids, targets)), results(cross_entropy(expected, targets))) < 1e-12);
}

std::size_t parameter_count(const Module& model) {
  std::size_t count = 0;
  for (const Parameter& parameter : model.parameters()) {
    count += parameter.numel();
  }
  return count;
}

TEST_CASE("GPT-2's logits, loss and gradients follow its definition, with every setting") {
  GPT2Config config = small_gpt2;
  check_against_definition<GPT2>(config);
  config.epsilon = 0.1;
  config.gelu = Gelu::erf;
  config.tied_head = config.scale_attention = false;
  config.scale_by_layer = true;
  check_against_definition<GPT2>(config);
}

TEST_CASE("Llama's logits, loss and gradients follow its definition, with every setting") {
  LlamaConfig config = small_llama;
  check_against_definition<Llama>(config);
  config.epsilon = 0.1;
  config.theta = 7;
  config.tied_head = config.attention_bias = true;
  check_against_definition<Llama>(config);
  config.attention_bias = false;
  config.mlp_bias = true;
  check_against_definition<Llama>(config);
}

TEST_CASE("published sizes give the published parameter counts, and allocate nothing") {
  reset_peak_memory();
  const std::size_t before = memory_usage().peak;
  const auto count = [](const char* name) {
    const std::optional<GPT2Config> config = GPT2Config::preset(name);
    return config ? parameter_count(GPT2(*config)) : 0;
  };
  CHECK(count("tiny") == 834'304);
  CHECK(count("small") == 10'844'160);
  CHECK(count("gpt2") == 124'439'808);
  CHECK(count("gpt2-medium") == 354'823'168);
  CHECK(count("gpt2-large") == 774'030'080);
  CHECK(count("gpt3") == 0);
  CHECK(parameter_count(Llama({})) == 6'738'415'616);
  CHECK(memory_usage().peak == before);
}

TEST_CASE("weights start normal, and GPT-2's residual projections smaller with depth") {
  const Weights gpt2(
      GPT2({.vocabulary = 200, .positions = 200, .width = 96, .layers = 8, .tied_head = false}));
  const Weights llama(
      Llama({.vocabulary = 200, .width = 128, .layers = 1, .inner = 96, .mlp_bias = true}));
  for (const Weights& weights : {gpt2, llama}) {
    for (const auto& entry : weights.all) {
      CAPTURE(entry.first);
      const bool residual = entry.first.ends_with("c_proj.weight");
      const double vector = entry.first.ends_with("bias") ? 0 : 1;
      const double expected = entry.second.shape().size() == 1 ? vector : (residual ? 0.005 : 0.02);
      CHECK(sqrt(mean(entry.second * entry.second)).item() == Approx(expected).epsilon(0.04));
    }
  }
}

TEST_CASE("a configuration that cannot work is refused by field") {
  CHECK_THROWS_WITH(GPT2({.width = 100}), contains("width (100) must be a multiple of heads (12)"));
  CHECK_THROWS_WITH(GPT2({.heads = 0}), contains("heads must be from 1"));
  CHECK_THROWS_WITH(GPT2({.layers = 1'000'000'000}), contains("layers must be from 1 to 4096"));
  CHECK_THROWS_WITH(GPT2({.epsilon = -1}), contains("epsilon"));
  CHECK_THROWS_WITH(GPT2({.residual_dropout = 2}), contains("residual_dropout"));
  CHECK_THROWS_WITH(Llama({.key_value_heads = 5}), contains("key_value_heads (5)"));
  CHECK_THROWS_WITH(Llama({.head_width = 3}), contains("head_width (3)"));
  CHECK_THROWS_WITH(Llama({.width = 96}), contains("width (96)"));
  CHECK_THROWS_WITH(Llama({.theta = 0}), contains("theta"));
}

}  // namespace
}  // namespace lockstep::testing
