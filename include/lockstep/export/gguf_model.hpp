#pragma once

// A model's sizes and tensors, as llama.cpp reads them from GGUF.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "lockstep/export/gguf_file.hpp"
#include "lockstep/export/source.hpp"

namespace lockstep::detail {

/// Writes the metadata of one architecture, whose keys start with its name.
class GgufSizes {
 public:
  GgufSizes(GgufHeader& header, const Family& family) : header_(header), family_(family) {}

  void operator()(const GPT2Config& config) const {
    require(config.gelu == Gelu::tanh, "the activation_function gelu");
    require(config.scale_attention, "a false scale_attn_weights");
    require(!config.scale_by_layer, "scale_attn_by_inverse_layer_idx");
    add_common(config);
    number("attention.layer_norm_epsilon", config.epsilon);
  }

  void operator()(const BertConfig& /*config*/) const { require(false, "a classifier's head"); }

  void operator()(const LlamaConfig& config) const {
    require(family_.gguf.has_biases || !config.attention_bias, "attention_bias");
    require(family_.gguf.name != "qwen2" || config.heads * config.head_width == config.width,
            "a head_dim other than hidden_size / num_attention_heads");
    add_common(config);
    size("attention.head_count_kv", config.key_value_heads);
    size("attention.key_length", config.head_width);
    size("attention.value_length", config.head_width);
    number("attention.layer_norm_rms_epsilon", config.epsilon);
    size("rope.dimension_count", config.head_width);
    number("rope.freq_base", config.theta);
    add_scaling(config.scaling);
    add_windows(config);
  }

 private:
  void require(bool holds, const char* otherwise) const {
    if (!holds) {
      fail("llama.cpp cannot run a ", family_.name, " model with ", otherwise,
           ". Export it as a Hugging Face folder instead");
    }
  }

  std::string key(const char* name) const { return concat(family_.gguf.name, ".", name); }
  void size(const char* name, std::size_t value) const { header_.add_size(key(name), value); }
  void number(const char* name, double value) const { header_.add_number(key(name), value); }

  template <class Config>
  void add_common(const Config& config) const {
    size("vocab_size", config.vocabulary);
    size("context_length", config.positions);
    size("embedding_length", config.width);
    size("block_count", config.layers);
    size("feed_forward_length", config.inner);
    size("attention.head_count", config.heads);
  }

  void add_scaling(const RotaryScaling& scaling) const {
    using Kind = RotaryScaling::Kind;
    require(scaling.kind != Kind::llama3 || family_.gguf.has_rotary_table, "the rope_type llama3");
    if (scaling.kind == Kind::linear || scaling.kind == Kind::yarn) {
      header_.add_text(key("rope.scaling.type"), scaling.kind == Kind::yarn ? "yarn" : "linear");
      number("rope.scaling.factor", scaling.factor);
    }
    if (scaling.kind == Kind::yarn) {
      require(scaling.slow_turns == 1 && scaling.fast_turns == 32 &&
                  std::abs(scaling.amplitude - yarn_amplitude(scaling.factor)) < 1e-6,
              "its own beta_slow, beta_fast or attention_factor");
      size("rope.scaling.original_context_length", scaling.original_positions);
    }
  }

  /// In llama.cpp, every layer has a window but the last of each period.
  void add_windows(const LlamaConfig& config) const {
    if (!family_.gguf.has_windows) {
      require(config.windowed_layers.none() || config.window >= config.positions,
              "a sliding_window");
      return;
    }
    std::size_t period = 1;
    while (period <= config.layers && config.windowed_layers[period - 1]) {
      ++period;
    }
    for (std::size_t layer = 0; layer < config.layers; ++layer) {
      require(config.windowed_layers[layer] == ((layer + 1) % period != 0),
              "layer_types that do not repeat");
    }
    require(period <= config.layers, "sliding_attention in all its layer_types");
    if (period == 1) {
      return;  // llama.cpp takes a model with no size of window to have none.
    }
    size("attention.sliding_window", config.window);
    size("attention.sliding_window_pattern", period);
    number("rope.freq_base_swa", config.window_theta);
  }

  GgufHeader& header_;
  const Family& family_;
};

/// One tensor of the file, and how its rows come from a parameter.
struct GgufTensor {
  std::string name{};
  std::string parameter{};
  std::size_t rows = 1;
  std::size_t columns = 0;
  bool transposed = false;     ///< The parameter is [columns, rows].
  std::size_t head_width = 0;  ///< If set, the two halves of each head's outputs are interleaved.
  float offset = 0;            ///< Each value is written as (value + offset) * gain.
  float gain = 1;

  /// `range` holds whole heads.
  std::vector<float> read(const ExportSource& source, Range range) const {
    std::vector<float> values =
        transposed ? read_transposed(source, range)
                   : source.read(parameter, {range.begin * columns, range.end * columns});
    if (offset != 0 || gain != 1) {
      for (float& value : values) {
        value = (value + offset) * gain;
      }
    }
    return head_width == 0 ? values : interleaved(values);
  }

 private:
  std::vector<float> read_transposed(const ExportSource& source, Range range) const {
    std::vector<float> values(range.size() * columns);
    for (std::size_t column = 0; column < columns; ++column) {
      const std::vector<float> part =
          source.read(parameter, {column * rows + range.begin, column * rows + range.end});
      for (std::size_t row = 0; row < part.size(); ++row) {
        values[row * columns + column] = part[row];
      }
    }
    return values;
  }

  std::vector<float> interleaved(const std::vector<float>& values) const {
    const std::size_t length = rows == 1 ? 1 : columns;  // Of one output: a bias has one value.
    std::vector<float> result(values.size());
    for (std::size_t output = 0; output < values.size() / length; ++output) {
      const std::size_t place = output % head_width;
      const std::size_t from = output - place + place / 2 + place % 2 * (head_width / 2);
      std::copy_n(values.data() + from * length, length, result.data() + output * length);
    }
    return result;
  }
};

/// A module's name in a model, without the body's and the block's, and its name in GGUF.
inline constexpr auto gguf_names = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"embed_tokens", "token_embd"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"pre_feedforward_layernorm", "ffn_norm"},
    {"post_feedforward_layernorm", "post_ffw_norm"},
    {"wte", "token_embd"},
    {"wpe", "position_embd"},
    {"ln_1", "attn_norm"},
    {"attn.c_attn", "attn_qkv"},
    {"attn.c_proj", "attn_output"},
    {"ln_2", "ffn_norm"},
    {"mlp.c_fc", "ffn_up"},
    {"mlp.c_proj", "ffn_down"},
    {"ln_f", "output_norm"},
});

/// From a name such as model.layers.3.mlp.up_proj.weight to one such as blk.3.ffn_up.weight.
inline std::string gguf_name(bool output_norms, std::string_view body,
                             const std::string& parameter) {
  const std::size_t last_dot = parameter.rfind('.');
  std::string_view module = std::string_view(parameter).substr(0, last_dot);
  module.remove_prefix(module.starts_with(body) ? body.size() : 0);
  std::string block;
  if (const std::size_t dot = module.find('.'); dot != module.npos) {
    const std::size_t end = module.find('.', dot + 1) + 1;
    block = concat("blk", module.substr(dot, end - dot));
    module.remove_prefix(end);
  }
  // transformers gives this name to whichever norm follows attention.
  if (output_norms && module == "post_attention_layernorm") {
    return concat(block, "post_attention_norm", parameter.substr(last_dot));
  }
  for (const auto& [ours, theirs] : gguf_names) {
    if (ours == module) {
      return concat(block, theirs, parameter.substr(last_dot));
    }
  }
  fail("GGUF has no name for ", parameter);
}

inline void adapt_to_llama_cpp(GgufTensor& tensor, const LlamaConfig& config,
                               const Family::Gguf& architecture) {
  const auto is = [&](const char* part) { return tensor.name.find(part) != std::string::npos; };
  if (architecture.interleaves_pairs && (is(".attn_q.") || is(".attn_k."))) {
    tensor.head_width = config.head_width;
  }
  tensor.offset = config.offset_norms && is("norm.") ? 1 : 0;
  // GGUF has no key for the scale of the scores, so the queries' norm makes up the difference.
  if (is(".attn_q_norm.") && architecture.name == "gemma3" && config.score_divisor != 0) {
    // llama.cpp takes any Gemma 3 of 62 layers for the 27B model, whose divisor differs.
    const std::size_t assumed =
        config.layers == 62 ? config.width / config.heads : config.head_width;
    tensor.gain = std::sqrt(static_cast<float>(assumed) / static_cast<float>(config.score_divisor));
  }
}

inline std::vector<GgufTensor> gguf_tensors(const ExportSource& source) {
  const Family& family = family_of(source.config());
  const auto* decoder = std::get_if<LlamaConfig>(&source.config());
  const std::string body = body_prefix(source.config());
  std::vector<GgufTensor> tensors;
  for (const TensorSpec& spec : source.tensors()) {
    GgufTensor tensor{
        .name = gguf_name(decoder != nullptr && decoder->output_norms, body, spec.name),
        .parameter = spec.name,
        .columns = spec.shape.back()};
    if (spec.shape.size() == 2) {
      tensor.transposed = decoder == nullptr && tensor.name.starts_with("blk.");
      tensor.rows = spec.shape[tensor.transposed ? 1 : 0];
      tensor.columns = spec.shape[tensor.transposed ? 0 : 1];
    }
    if (decoder != nullptr) {
      adapt_to_llama_cpp(tensor, *decoder, family.gguf);
    }
    tensors.push_back(tensor);
  }
  return tensors;
}

/// What Llama 3's scaling divides each rotary frequency by. Other models have no such table.
inline std::vector<float> gguf_rotary_table(const ModelConfig& any) {
  std::vector<float> table;
  if (const auto* config = std::get_if<LlamaConfig>(&any);
      config != nullptr && config->scaling.kind == RotaryScaling::Kind::llama3) {
    const auto plain = scaled_frequencies(config->head_width, config->theta, {});
    const auto scaled = scaled_frequencies(config->head_width, config->theta, config->scaling);
    for (std::size_t pair = 0; pair < plain.size(); ++pair) {
      table.push_back(static_cast<float>(plain[pair] / scaled[pair]));
    }
  }
  return table;
}

}  // namespace lockstep::detail
