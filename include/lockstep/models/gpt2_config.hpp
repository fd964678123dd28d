#pragma once

#include <array>
#include <cstddef>
#include <optional>
#include <string_view>

#include "lockstep/models/config_check.hpp"

namespace lockstep {

/// The defaults are the sizes of the smallest published GPT-2.
struct GPT2Config {
  std::size_t vocabulary = 50257;
  std::size_t positions = 1024;
  std::size_t width = 768;
  std::size_t layers = 12;
  std::size_t heads = 12;
  std::size_t inner = 0;  ///< The width inside a block's MLP. 0 means 4 * width.
  double epsilon = 1e-5;
  Gelu gelu = Gelu::tanh;
  double embedding_dropout = 0;
  double attention_dropout = 0;
  double residual_dropout = 0;
  bool tied_head = true;        ///< Whether the head's weight is the token embedding.
  bool scale_attention = true;  ///< Divides scores by the square root of a head's width.
  bool scale_by_layer = false;  ///< Also divides them by the layer's number, counting from 1.
  double init_deviation = 0.02;

  bool operator==(const GPT2Config&) const = default;

  static constexpr std::array<std::string_view, 5> preset_names{"tiny", "small", "gpt2",
                                                                "gpt2-medium", "gpt2-large"};
  /// Nothing, unless `name` is one of `preset_names`.
  static std::optional<GPT2Config> preset(std::string_view name);

  /// Throws an error that names the first field that no model can have.
  void validate() const {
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
};

inline std::optional<GPT2Config> GPT2Config::preset(std::string_view name) {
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

/// `config`, checked, with the sizes that 0 stands for.
inline GPT2Config resolved(GPT2Config config) {
  config.validate();
  config.inner = config.inner == 0 ? 4 * config.width : config.inner;
  return config;
}

}  // namespace detail
}  // namespace lockstep
