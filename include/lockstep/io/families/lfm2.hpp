#pragma once

// LFM2: most layers have a short, gated convolution in the place of attention.

#include <algorithm>
#include <memory>
#include <vector>

#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"
#include "lockstep/models/lineage.hpp"
#include "lockstep/models/llama_parts.hpp"

namespace lockstep::detail::lfm2 {

struct Convolutions {
  Convolutions(const ConfigFields& fields, std::size_t count)
      : bias(fields.flag_or("conv_bias", false)) {
    fields.read("conv_L_cache", taps);
    const std::vector<double> attending = fields.numbers("full_attn_idxs");
    layers = layers_of_type(fields, "conv", count, [&](std::size_t layer) {
      return !fields["full_attn_idxs"].is_null() &&
             std::ranges::count(attending, static_cast<double>(layer)) == 0;
    });
  }

  std::size_t taps = 3;
  bool bias;
  std::vector<bool> layers;
};

class GatedConvolution : public DecoderLayer {
 public:
  GatedConvolution(const LlamaConfig& config, const Convolutions& sizes)
      : conv_(add_module<ShortConvolution>("conv", config.width, sizes.taps, sizes.bias)),
        in_(add_module<Projection>("in_proj", config.width, 3 * config.width, sizes.bias,
                                   config.init_deviation)),
        out_(add_module<Projection>("out_proj", config.width, config.width, sizes.bias,
                                    config.init_deviation)) {}

  Tensor forward(const Tensor& x, const TokenPlaces& places) override {
    const Tensor all = in_(x);
    const std::size_t width = x.size(2);
    const Tensor input_gate = slice(all, 2, 0, width);
    const Tensor mixed = conv_.convolve(input_gate * slice(all, 2, 2 * width, 3 * width), places);
    return out_(places.needed(slice(all, 2, width, 2 * width) * mixed));
  }

 private:
  ShortConvolution& conv_;
  Projection& in_;
  Projection& out_;
};

inline std::size_t mlp_width(const ConfigFields& fields, std::size_t given) {
  fields.read("block_ff_dim", given);
  if (!fields.flag_or("block_auto_adjust_ff_dim", true)) {
    return given;
  }
  given = 2 * given / 3;
  if (fields.has("block_ffn_dim_multiplier") && fields["block_ffn_dim_multiplier"].is_null()) {
    return given;
  }
  std::size_t multiple = 256;
  fields.read("block_multiple_of", multiple);
  const double scaled =
      static_cast<double>(given) * fields.positive_or("block_ffn_dim_multiplier", 1);
  return round_up(static_cast<std::size_t>(std::min(scaled, 1e15)), multiple);
}

inline ModelConfig read(const ConfigFields& fields) {
  LlamaConfig config = read_decoder(fields, {.vocabulary = 65536,
                                             .positions = 128000,
                                             .width = 2560,
                                             .key_value_heads = 8,
                                             .inner = 12288,
                                             .theta = 1e6,
                                             .tied_head = true,
                                             .padding_token = 0,
                                             .head_norms = true});
  config.epsilon = fields.number_or("norm_eps", 1e-5);
  fields.read("tie_embedding", config.tied_head);
  config.inner = mlp_width(fields, config.inner);
  return config;
}

inline void parts(DecoderParts& into, const ModelConfig& any, const ConfigFields& fields) {
  const auto& config = std::get<LlamaConfig>(any);
  const Convolutions convolutions(fields, config.layers);
  into.names.norm = "embedding_norm";
  into.attention = {[=](std::size_t layer) -> std::shared_ptr<DecoderLayer> {
    if (convolutions.layers[layer]) {
      return std::make_shared<GatedConvolution>(config, convolutions);
    }
    return std::make_shared<llama::Attention>(
        config, layer,
        llama::AttentionChanges{
            .output = "out_proj", .q_norm = "q_layernorm", .k_norm = "k_layernorm"});
  }};
  const auto mlp = [config](std::size_t /*layer*/) {
    return std::make_shared<llama::Mlp>(config, std::array{"w1", "w3", "w2"});
  };
  into.mlp = {mlp, {.by_column = {"w1", "w3"}, .by_row = "w2"}};
  into.block = [convolutions](const DecoderParts& from, std::size_t layer) {
    return std::make_shared<llama::Block>(
        from, layer,
        llama::BlockChanges{convolutions.layers[layer] ? "conv" : "self_attn", "feed_forward",
                            "operator_norm", "ffn_norm"});
  };
  into.cached_per_token = 0;
  for (const bool convolves : convolutions.layers) {
    into.cached_per_token +=
        convolves ? config.width : 2 * config.key_value_heads * config.head_width;
  }
}

inline constexpr Family family{.model_type = "lfm2",
                               .name = "LFM2",
                               .classes = {"Lfm2ForCausalLM", "Lfm2Model"},
                               .read = read,
                               .parts = parts,
                               .gguf = {.name = "lfm2"}};

}  // namespace lockstep::detail::lfm2
