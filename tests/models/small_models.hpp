#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "lockstep/models/gpt2.hpp"
#include "lockstep/models/llama.hpp"
#include "support/tensors.hpp"

namespace lockstep::testing {

inline Tensor random_ids(std::size_t batch, std::size_t time, std::size_t vocabulary,
                         std::uint64_t seed = 0) {
  std::vector<std::int32_t> ids(batch * time);
  for (std::size_t index = 0; index < ids.size(); ++index) {
    ids[index] = static_cast<std::int32_t>(Random(seed).below(vocabulary, index));
  }
  return integers({batch, time}, ids);
}

/// A float64 model whose every parameter is random, so that no bias or gain can go unnoticed.
template <class Model>
std::unique_ptr<Model> scrambled(const typename Model::Config& config) {
  auto model = std::make_unique<Model>(config);
  model->to(DType::float64);
  std::uint64_t seed = 0;
  for (const Parameter& parameter : model->parameters()) {
    parameter.assign(noise(parameter.shape(), ++seed) * 0.5);
  }
  return model;
}

inline constexpr GPT2Config small_gpt2{
    .vocabulary = 11, .positions = 40, .width = 6, .layers = 2, .heads = 2, .inner = 7};
inline constexpr LlamaConfig small_llama{.vocabulary = 11,
                                         .positions = 40,
                                         .width = 6,
                                         .layers = 2,
                                         .heads = 4,
                                         .key_value_heads = 2,
                                         .head_width = 4,
                                         .inner = 7};

/// With every option that the other families add to Llama.
inline constexpr LlamaConfig small_gemma = [] {
  LlamaConfig config = small_llama;
  config.scaling = {.kind = RotaryScaling::Kind::linear, .factor = 2};
  config.gate = LlamaConfig::Gate::gelu_tanh;
  config.query_key_value_bias = config.head_norms = config.output_norms = true;
  config.offset_norms = config.scaled_embedding = true;
  config.score_divisor = 5;
  config.window = 3;
  config.windowed_layers = 1;
  config.window_theta = 7;
  return config;
}();

/// The small GPT-2 for kind 0, Llama for kind 1, and Gemma for kind 2.
inline std::unique_ptr<LanguageModel> small_model(int kind, double dropout = 0) {
  if (kind == 0) {
    GPT2Config config = small_gpt2;
    config.embedding_dropout = config.attention_dropout = config.residual_dropout = dropout;
    return scrambled<GPT2>(config);
  }
  LlamaConfig config = kind == 1 ? small_llama : small_gemma;
  config.attention_dropout = dropout;
  return scrambled<Llama>(config);
}

}  // namespace lockstep::testing
