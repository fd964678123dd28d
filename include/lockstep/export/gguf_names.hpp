#pragma once

// The names that llama.cpp gives a model's tensors.

#include <array>
#include <cstddef>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/error.hpp"

namespace lockstep::detail {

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
    {"self_attn.qkv_proj", "attn_qkv"},
    {"mlp.gate_up_proj", "ffn_up"},
    {"mlp.gate", "ffn_gate_inp"},
    {"block_sparse_moe.router", "ffn_gate_inp"},
    {"operator_norm", "attn_norm"},
    {"ffn_norm", "ffn_norm"},
    {"embedding_norm", "token_embd_norm"},
    {"self_attn.out_proj", "attn_output"},
    {"self_attn.q_layernorm", "attn_q_norm"},
    {"self_attn.k_layernorm", "attn_k_norm"},
    {"feed_forward.w1", "ffn_gate"},
    {"feed_forward.w2", "ffn_down"},
    {"feed_forward.w3", "ffn_up"},
    {"conv.conv", "shortconv.conv"},
    {"conv.in_proj", "shortconv.in_proj"},
    {"conv.out_proj", "shortconv.out_proj"},
    {"linear_attn.in_proj_qkv", "attn_qkv"},
    {"linear_attn.in_proj_z", "attn_gate"},
    {"linear_attn.in_proj_a", "ssm_alpha"},
    {"linear_attn.in_proj_b", "ssm_beta"},
    {"linear_attn.conv1d", "ssm_conv1d"},
    {"linear_attn.norm", "ssm_norm"},
    {"linear_attn.out_proj", "ssm_out"},
    {"linear_attn.A_log", "ssm_a"},
    {"linear_attn.dt_bias", "ssm_dt.bias"},
    {"embed_tokens_per_layer", "per_layer_token_embd"},
    {"per_layer_model_projection", "per_layer_model_proj"},
    {"per_layer_projection_norm", "per_layer_proj_norm"},
    {"per_layer_input_gate", "inp_gate"},
    {"per_layer_projection", "proj"},
    {"post_per_layer_input_norm", "post_norm"},
    {"layer_scalar", "layer_output_scale.weight"},
    {"router.proj", "ffn_gate_inp"},
    {"router.scale", "ffn_gate_inp.scale"},
    {"router.per_expert_scale", "ffn_down_exps.scale"},
    {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
    {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
    {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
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

/// From a name such as model.layers.3.mlp.up_proj.weight to one such as blk.3.ffn_up.weight. All
/// the experts of a layer get the same.
inline std::string gguf_name(bool keeps_post_attention, std::string_view body,
                             const std::string& parameter) {
  std::string_view module = parameter;
  const std::string_view kind = module.ends_with(".weight") ? ".weight"
                                : module.ends_with(".bias") ? ".bias"
                                                            : "";
  module.remove_suffix(kind.size());
  module.remove_prefix(module.starts_with(body) ? body.size() : 0);
  std::string block;
  if (const std::size_t dot = module.find('.'); dot != module.npos) {
    const std::size_t end = module.find('.', dot + 1) + 1;
    block = concat("blk", module.substr(dot, end - dot));
    module.remove_prefix(end);
  }
  // transformers gives this name to whichever norm follows attention.
  if (keeps_post_attention && module == "post_attention_layernorm") {
    return concat(block, "post_attention_norm", kind);
  }
  if (module.find("experts.") != module.npos) {
    const std::string_view layer = module.substr(module.rfind('.') + 1);
    return concat(block, "ffn_", layer.substr(0, layer.find('_')), "_exps", kind);
  }
  for (const auto& [ours, theirs] : gguf_names) {
    if (ours == module) {
      return concat(block, theirs, kind);
    }
  }
  fail("GGUF has no name for ", parameter);
}

}  // namespace lockstep::detail
