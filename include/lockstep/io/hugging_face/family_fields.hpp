#pragma once

// The fields of config.json that several families share.

#include <cstddef>
#include <functional>
#include <optional>
#include <vector>

#include "lockstep/io/hugging_face/config_fields.hpp"
#include "lockstep/models/llama_config.hpp"

namespace lockstep {
namespace detail {

/// Calls `visit(key, field)` for the fields that every family of `Llama` holds just as they are.
template <class Config, class Visit>
void for_each_decoder_field(Config& config, const Visit& visit) {
  visit("vocab_size", config.vocabulary);
  visit("max_position_embeddings", config.positions);
  visit("hidden_size", config.width);
  visit("num_hidden_layers", config.layers);
  visit("num_attention_heads", config.heads);
  visit("num_key_value_heads", config.key_value_heads);
  visit("head_dim", config.head_width);
  visit("intermediate_size", config.inner);
  visit("rms_norm_eps", config.epsilon);
  visit("attention_dropout", config.attention_dropout);
  visit("tie_word_embeddings", config.tied_head);
  visit("initializer_range", config.init_deviation);
}

/// As in PyTorch, a negative id counts from the end. One past the vocabulary names no row.
std::optional<std::size_t> padding_row(const Json& id, std::size_t vocabulary);

/// Reads one object such as rope_parameters or rope_scaling.
void read_rotary(const ConfigFields& rope, LlamaConfig& config);

Json rotary_json(double theta, const RotaryScaling& scaling);
void write_decoder(const LlamaConfig& config, Json& json);

/// Reads which layers attend within a window: those of layer_types, or else the `usual` ones.
void read_layer_types(const ConfigFields& fields, LlamaConfig& config,
                      const std::function<bool(std::size_t)>& usual);

void write_layer_types(const LlamaConfig& config, Json& json);

/// For each of `count` layers, whether layer_types gives it `type` and not full_attention. Without
/// that field, they are the `usual` ones.
std::vector<bool> layers_of_type(const ConfigFields& fields, const char* type, std::size_t count,
                                 const std::function<bool(std::size_t)>& usual);

/// Reads a sliding_window that all layers have, unless it is null.
void read_common_window(const ConfigFields& fields, LlamaConfig& config, std::size_t usual);

// The parts of `read_decoder`, for a family that does not rotate whole heads.
LlamaConfig read_sizes(const ConfigFields& fields, LlamaConfig config);
void read_positions(const ConfigFields& fields, LlamaConfig& config);

/// transformers 4 writes rope_scaling, and transformers 5 rope_parameters, but prefers the first.
ConfigFields rotary_fields(const ConfigFields& fields);

/// How many pairs of a head turn, by partial_rotary_factor or else by the `usual` one.
std::size_t rotary_pairs(const ConfigFields& fields, std::size_t head_width, double usual);

}  // namespace detail

/// Reads the fields that all families like Llama share into `config`, which holds the defaults of
/// one. `hidden_act` is checked only if the gate is SiLU.
LlamaConfig read_decoder(const ConfigFields& fields, LlamaConfig config);

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/io/hugging_face/family_fields.ipp"
#endif
