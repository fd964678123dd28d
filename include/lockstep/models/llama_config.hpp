#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/models/config_check.hpp"
#include "lockstep/models/rotary.hpp"

namespace lockstep {

/// The options of the decoder that Llama, Qwen and Gemma share. The defaults are those of
/// transformers' LlamaConfig.
struct LlamaConfig {
  /// `custom` is for a family that brings its own MLP.
  enum class Gate : std::uint8_t { silu, gelu_tanh, custom };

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
  std::string_view model_type = "llama";  ///< The family that it is saved as.
  RotaryScaling scaling{};
  std::optional<std::size_t> padding_token{};  ///< Looking it up gives its embedding no gradient.
  Gate gate = Gate::silu;                      ///< The activation of the MLP's gate.
  bool query_key_value_bias = false;           ///< Like `attention_bias`, but none on the output.
  bool head_norms = false;                     ///< Normalizes each head's queries and keys.
  bool output_norms = false;      ///< Normalizes the outputs of attention and the MLP too.
  bool offset_norms = false;      ///< Every norm multiplies by 1 + weight.
  bool scaled_embedding = false;  ///< Multiplies embeddings by the square root of `width`.
  std::size_t score_divisor = 0;  ///< Scores are divided by its square root. 0 means `head_width`.
  std::size_t window = 0;         ///< How many positions a windowed layer sees, its own among them.
  std::bitset<detail::ConfigCheck::most_layers> windowed_layers{};
  double window_theta = 0;  ///< If set, windowed layers use it, with no scaling, for `theta`.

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
    check.size("padding_token", padding_token.value_or(0), 0, vocabulary - 1);
    check.size("window", window, windowed_layers.any() ? 1 : 0);
    check.at_least("window_theta", window_theta, window_theta == 0 ? 0 : 1);
    check.above("the scaling's factor", scaling.factor, 0);
    check.above("the scaling's amplitude", scaling.amplitude, 0);
    if (scaling.kind == RotaryScaling::Kind::llama3 || scaling.kind == RotaryScaling::Kind::yarn) {
      check.above("theta", theta, 1);
      check.size("the scaling's original_positions", scaling.original_positions);
      check.above("the scaling's slow_turns", scaling.slow_turns, 0);
      check.at_least("the scaling's fast_turns", scaling.fast_turns, scaling.slow_turns);
    }
  }
};

namespace detail {

/// `config`, checked, with the sizes that 0 stands for.
inline LlamaConfig resolved(LlamaConfig config) {
  config.validate();
  config.key_value_heads = config.key_value_heads == 0 ? config.heads : config.key_value_heads;
  config.head_width = config.head_width == 0 ? config.width / config.heads : config.head_width;
  for (std::size_t layer = config.layers; layer < config.windowed_layers.size(); ++layer) {
    config.windowed_layers[layer] = false;
  }
  return config;
}

}  // namespace detail
}  // namespace lockstep
