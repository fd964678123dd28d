#pragma once

#include <cstddef>

#include "lockstep/models/language_model.hpp"

namespace lockstep {

/// The defaults are those of transformers' LlamaConfig.
struct LlamaConfig {
  std::size_t vocabulary = 32000;
  std::size_t positions = 2048;
  std::size_t width = 4096;
  std::size_t layers = 32;
  std::size_t heads = 32;
  std::size_t key_value_heads = 0;  ///< 0 means `heads`.
  std::size_t head_width = 0;       ///< 0 means width / heads.
  std::size_t inner = 11008;        ///< The width inside a block's MLP.
  double epsilon = 1e-6;
  double theta = 10000;  ///< The base of the rotary positions' wavelengths.
  double attention_dropout = 0;
  bool attention_bias = false;
  bool mlp_bias = false;
  bool tied_head = false;  ///< Whether the head's weight is the token embedding.
  double init_deviation = 0.02;

  bool operator==(const LlamaConfig&) const = default;

  /// Throws an error that names the first field that no model can have.
  void validate() const {
    const detail::ConfigCheck check{"Llama"};
    check.size("vocabulary", vocabulary);
    check.size("positions", positions);
    check.size("width", width);
    check.size("layers", layers, 1, detail::ConfigCheck::most_layers);
    check.size("heads", heads);
    check.size("head_width", head_width, 0);
    check.size("inner", inner);
    check.multiple("heads", heads, "key_value_heads", key_value_heads == 0 ? 1 : key_value_heads);
    if (head_width == 0) {
      check.multiple("width", width, "twice the heads", 2 * heads);
    }
    check.multiple("head_width", head_width, "a rotary pair", 2);
    check.at_least("epsilon", epsilon, 0);
    check.at_least("theta", theta, 1);
    check.at_least("init_deviation", init_deviation, 0);
    check.probability("attention_dropout", attention_dropout);
  }
};

namespace detail {

/// `config`, checked, with the sizes that 0 stands for.
inline LlamaConfig resolved(LlamaConfig config) {
  config.validate();
  config.key_value_heads = config.key_value_heads == 0 ? config.heads : config.key_value_heads;
  config.head_width = config.head_width == 0 ? config.width / config.heads : config.head_width;
  return config;
}

}  // namespace detail
}  // namespace lockstep
