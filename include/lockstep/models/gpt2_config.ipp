#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/models/config_check.hpp"
#include "lockstep/models/gpt2_config.hpp"

namespace lockstep {

LOCKSTEP_INLINE void GPT2Config::validate() const {
  const detail::ConfigCheck check{"GPT2"};
  check.size("vocabulary", vocabulary);
  check.size("positions", positions);
  check.size("width", width);
  check.size("layers", layers, 1, detail::ConfigCheck::most_layers);
  check.size("heads", heads);
  check.size("inner", inner, 0);
  check.multiple("width", width, "heads", heads);
  check.at_least("epsilon", epsilon, 0);
  check.at_least("init_deviation", init_deviation, 0);
  check.probability("embedding_dropout", embedding_dropout);
  check.probability("attention_dropout", attention_dropout);
  check.probability("residual_dropout", residual_dropout);
}

LOCKSTEP_INLINE std::optional<GPT2Config> GPT2Config::preset(std::string_view name) {
  constexpr std::array<GPT2Config, preset_names.size()> presets{{
      {.vocabulary = 256, .positions = 64, .width = 128, .layers = 4, .heads = 4},
      {.vocabulary = 256, .positions = 256, .width = 384, .layers = 6, .heads = 6},
      {},
      {.width = 1024, .layers = 24, .heads = 16},
      {.width = 1280, .layers = 36, .heads = 20},
  }};
  for (std::size_t index = 0; index < presets.size(); ++index) {
    if (preset_names[index] == name) {
      return presets[index];
    }
  }
  return std::nullopt;
}

namespace detail {

LOCKSTEP_INLINE GPT2Config resolved(GPT2Config config) {
  config.validate();
  config.inner = config.inner == 0 ? 4 * config.width : config.inner;
  return config;
}

}  // namespace detail

}  // namespace lockstep
