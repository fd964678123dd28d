#pragma once

#include <bitset>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "lockstep/models/config_check.hpp"
#include "lockstep/models/family_handle.hpp"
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
  double window_theta = 0;       ///< If set, windowed layers use it, with no scaling, for `theta`.
  detail::FamilyHandle added{};  ///< Set by `read_config`, for a family with its own parts.

  bool operator==(const LlamaConfig&) const = default;

  /// Throws an error that names the first field that no model can have.
  void validate() const;
};

namespace detail {

/// `config`, checked, with the sizes that 0 stands for.
LlamaConfig resolved(LlamaConfig config);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/llama_config.ipp"
#endif
