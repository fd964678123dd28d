#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/models/llama_config.hpp"

namespace lockstep {

LOCKSTEP_INLINE void LlamaConfig::validate() const {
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

namespace detail {

LOCKSTEP_INLINE LlamaConfig resolved(LlamaConfig config) {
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
