#pragma once

// A model's sizes, as llama.cpp reads them from GGUF.

#include <cmath>
#include <cstddef>
#include <functional>
#include <map>
#include <string>
#include <vector>

#include "lockstep/export/gguf_file.hpp"
#include "lockstep/io/hugging_face/family.hpp"

namespace lockstep::detail {

/// The metadata of one architecture, whose keys start with its name.
class GgufSizes {
 public:
  explicit GgufSizes(const Family& family) : family_(family) {}

  void operator()(const GPT2Config& config) {
    require(config.gelu == Gelu::tanh, "the activation_function gelu");
    require(config.scale_attention, "a false scale_attn_weights");
    require(!config.scale_by_layer, "scale_attn_by_inverse_layer_idx");
    add_common(config);
    number("attention.layer_norm_epsilon", config.epsilon);
  }

  void operator()(const BertConfig& /*config*/) { require(false, "a classifier's head"); }

  void operator()(const LlamaConfig& config) {
    require(family_.gguf.has_biases || !config.attention_bias, "attention_bias");
    require(family_.gguf.has_biases || !config.mlp_bias, "mlp_bias");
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
    if (family_.gguf.name != "gemma4") {  // It lists its layers.
      add_windows(config);
    }
  }

  void require(bool holds, const char* otherwise) const {
    if (!holds) {
      fail("llama.cpp cannot run a ", family_.name, " model with ", otherwise,
           ". Export it as a Hugging Face folder instead");
    }
  }

  // Each replaces an earlier value of that name.
  void size(const char* name, std::size_t value) {
    entries_[name] = [=](GgufHeader& to, const std::string& key) { to.add_size(key, value); };
  }
  void number(const char* name, double value) {
    entries_[name] = [=](GgufHeader& to, const std::string& key) { to.add_number(key, value); };
  }
  template <class T>
  void list(const char* name, const std::vector<T>& values) {
    entries_[name] = [=](GgufHeader& to, const std::string& key) { to.add_list(key, values); };
  }

  void add_to(GgufHeader& header) const {
    for (const auto& [name, add] : entries_) {
      add(header, concat(family_.gguf.name, ".", name));
    }
  }

 private:
  template <class Config>
  void add_common(const Config& config) {
    size("vocab_size", config.vocabulary);
    size("context_length", config.positions);
    size("embedding_length", config.width);
    size("block_count", config.layers);
    size("feed_forward_length", config.inner);
    size("attention.head_count", config.heads);
  }

  void add_scaling(const RotaryScaling& scaling) {
    using Kind = RotaryScaling::Kind;
    require(scaling.kind != Kind::llama3 || family_.gguf.has_rotary_table, "the rope_type llama3");
    if (scaling.kind == Kind::linear || scaling.kind == Kind::yarn) {
      entries_["rope.scaling.type"] = [kind = scaling.kind](GgufHeader& to,
                                                            const std::string& key) {
        to.add_text(key, kind == Kind::yarn ? "yarn" : "linear");
      };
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
  void add_windows(const LlamaConfig& config) {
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

  const Family& family_;
  std::map<std::string, std::function<void(GgufHeader&, const std::string& key)>> entries_;
};

}  // namespace lockstep::detail
