#pragma once

// What llama.cpp needs to know of the families that have parts of their own, and which of their
// options it would compute differently.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

#include "lockstep/export/gguf_sizes.hpp"
#include "lockstep/export/gguf_tensors.hpp"
#include "lockstep/io/families.hpp"
#include "lockstep/kernels/math.hpp"

namespace lockstep::detail {

struct GgufFamilies {
  const LlamaConfig& config;
  const ConfigFields& fields;
  GgufSizes& sizes;
  std::vector<GgufTensor>& tensors;

  void adapt(std::string_view architecture) const {
    using Adapt = void (GgufFamilies::*)() const;
    for (const auto& [name, own] :
         {std::pair<std::string_view, Adapt>{"granite", &GgufFamilies::for_granite},
          {"granitemoe", &GgufFamilies::for_granite_moe},
          {"qwen3moe", &GgufFamilies::for_qwen3_moe},
          {"qwen35", &GgufFamilies::for_qwen3_5},
          {"gemma4", &GgufFamilies::for_gemma4},
          {"lfm2", &GgufFamilies::for_lfm2},
          {"smollm3", &GgufFamilies::for_smollm3},
          {"phi3", &GgufFamilies::for_phi3}}) {
      if (name == architecture) {
        (this->*own)();
      }
    }
  }

 private:
  /// Whether `layers` has all but the last of each `period`.
  static bool repeats(const std::vector<bool>& layers, std::size_t period) {
    for (std::size_t layer = 0; layer < layers.size(); ++layer) {
      if (layers[layer] != ((layer + 1) % period != 0)) {
        return false;
      }
    }
    return true;
  }

  void add_experts(const ExpertOptions& experts) const {
    sizes.size("expert_count", experts.experts);
    sizes.size("expert_used_count", experts.top_k);
    sizes.size("expert_feed_forward_length", experts.inner);
  }

  void for_granite() const {
    const granite::Multipliers by(fields);
    sizes.number("embedding_scale", by.embedding);
    sizes.number("attention.scale", by.attention);
    sizes.number("residual_scale", by.residual);
    sizes.number("logit_scale", by.logit_divisor);
  }

  void for_granite_moe() const {
    for_granite();
    add_experts(granite::experts_of(fields, config));
  }

  void for_qwen3_moe() const {
    const ExpertOptions experts = qwen3_moe::experts_of(fields, config);
    sizes.require(experts.normalize, "a false norm_topk_prob");
    sizes.require(
        qwen3_moe::sparse_layers(fields, config.layers) == std::vector(config.layers, true),
        "mlp_only_layers or a decoder_sparse_step");
    add_experts(experts);
  }

  void for_smollm3() const {
    sizes.require(repeats(smollm3::rotating_layers(fields, config.layers), 4),
                  "no_rope_layers other than every fourth");
  }

  void for_phi3() const {
    const phi3::Positions positions(fields, config);
    sizes.size("rope.dimension_count", 2 * positions.divisors.size());
    sizes.size("rope.scaling.original_context_length", config.positions);
    sizes.number("rope.scaling.attn_factor", positions.amplitude);
    // llama.cpp chooses by the room that it was given, and not by the length of the text.
    for (const auto& [name, factors] :
         {std::pair{"rope_factors_short.weight", positions.divisors},
          {"rope_factors_long.weight", rotary_fields(fields).numbers("long_factor")}}) {
      const std::vector<double>& used =
          factors.size() == positions.divisors.size() ? factors : positions.divisors;
      tensors.push_back(gguf_table(name, {used.begin(), used.end()}));
    }
  }

  void for_lfm2() const {
    const lfm2::Convolutions convolutions(fields, config.layers);
    sizes.require(!convolutions.bias, "conv_bias");
    sizes.require(convolutions.taps > 1, "a conv_L_cache of 1");
    sizes.require(config.heads * config.head_width == config.width, "a head_dim of its own");
    std::vector<std::uint32_t> heads;
    heads.reserve(convolutions.layers.size());
    for (const bool convolves : convolutions.layers) {
      heads.push_back(convolves ? 0 : static_cast<std::uint32_t>(config.key_value_heads));
    }
    sizes.list("attention.head_count_kv", heads);
    sizes.size("shortconv.l_cache", convolutions.taps);
  }

  void for_qwen3_5() const {
    const qwen3_5::DeltaSizes delta(fields, config.layers);
    const auto period = static_cast<std::size_t>(
        std::find(delta.layers.begin(), delta.layers.end(), false) - delta.layers.begin() + 1);
    sizes.require(repeats(delta.layers, period), "layer_types that do not repeat");
    sizes.require(delta.key_width == delta.value_width,
                  "a linear_value_head_dim other than linear_key_head_dim");
    sizes.size("full_attention_interval", period);
    sizes.size("ssm.conv_kernel", delta.taps);
    sizes.size("ssm.state_size", delta.key_width);
    sizes.size("ssm.group_count", delta.key_heads);
    sizes.size("ssm.time_step_rank", delta.value_heads);
    sizes.size("ssm.inner_size", delta.values());
    const auto pairs = static_cast<std::int32_t>(qwen3_5::pairs_of(fields, config));
    sizes.size("rope.dimension_count", 2 * static_cast<std::size_t>(pairs));
    sizes.list("rope.dimension_sections",
               std::vector{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
    for (GgufTensor& tensor : tensors) {
      if (tensor.parameters.front().find(".linear_attn.") == std::string::npos ||
          tensor.is("ssm_norm")) {
        continue;
      }
      if (tensor.name.ends_with("ssm_a")) {
        tensor.change = [](float value) {
          return static_cast<float>(-portable::exp(static_cast<double>(value)));
        };
      }
      const bool reads_values = tensor.is("ssm_out");
      const std::size_t count = reads_values ? tensor.columns : tensor.outputs();
      (reads_values ? tensor.column_order : tensor.output_order()) = heads_in_turn(
          delta, count, tensor.is("attn_qkv") || tensor.is("conv1d") ? 2 * delta.keys() : 0);
    }
  }

  /// In llama.cpp the value heads take the key heads in turn, and not in groups. Of `count`
  /// numbers, those from `first` on belong to the value heads.
  static std::vector<std::size_t> heads_in_turn(const qwen3_5::DeltaSizes& delta, std::size_t count,
                                                std::size_t first) {
    const std::size_t width = (count - first) / delta.value_heads;
    std::vector<std::size_t> order(count);
    for (std::size_t place = 0; place < count; ++place) {
      const std::size_t head = (place - std::min(place, first)) / width;
      const std::size_t ours =
          head % delta.key_heads * (delta.value_heads / delta.key_heads) + head / delta.key_heads;
      order[place] = place + ours * width - head * width;
    }
    return order;
  }

  void for_gemma4() const {
    const gemma4::Sizes own = gemma4::sizes_of(fields, config);
    const gemma4::Layer& full = own.layers.back();
    const std::size_t borrower = gemma4::first_borrower(fields, config.layers);
    std::vector<std::uint32_t> heads;
    std::vector<std::uint32_t> inner;
    std::vector<std::uint32_t> windowed;
    for (const gemma4::Layer& layer : own.layers) {
      sizes.require(layer.head_width == (layer.window != 0 ? config.head_width : full.head_width),
                    "such head_dims in per_layer_config");
      sizes.require(!layer.lends || heads.size() + (layer.window != 0 ? 2 : 1) == borrower,
                    "num_kv_shared_layers that do not follow a sliding layer and a full one");
      heads.push_back(static_cast<std::uint32_t>(layer.key_value_heads));
      inner.push_back(static_cast<std::uint32_t>(layer.inner));
      windowed.push_back(layer.window != 0 ? 1 : 0);
    }
    sizes.require(gemma4::Positions(fields, true).share == 1,
                  "a partial_rotary_factor in its sliding layers");
    sizes.require(own.own_width == 0 || own.own_vocabulary == config.vocabulary,
                  "a vocab_size_per_layer_input of its own");
    sizes.list("attention.head_count_kv", heads);
    sizes.list("feed_forward_length", inner);
    sizes.list("attention.sliding_window_pattern", windowed);
    sizes.size("attention.sliding_window", config.window);
    sizes.size("attention.shared_kv_layers", config.layers - borrower);
    for (const std::string name :
         {"attention.key_length", "attention.value_length", "rope.dimension_count"}) {
      sizes.size(name.c_str(), full.head_width);
      sizes.size((name + "_swa").c_str(), config.head_width);
    }
    sizes.number("rope.freq_base_swa", config.window_theta);
    sizes.size("embedding_length_per_layer_input", own.own_width);
    sizes.number("final_logit_softcapping", fields.number_or("final_logit_softcapping", 0));
    if (own.experts) {
      add_experts(*own.experts);
    }
    std::vector<float> divisors;
    divisors.reserve(full.frequencies.size());
    for (const double frequency : full.frequencies) {
      divisors.push_back(frequency == 0 ? 1e30F : 1);
    }
    tensors.push_back(gguf_table("rope_freqs.weight", divisors));
  }
};

}  // namespace lockstep::detail
