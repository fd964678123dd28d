#pragma once

// The fields of config.json that families with experts share.

#include "lockstep/io/hugging_face/config_fields.hpp"
#include "lockstep/models/llama_config.hpp"
#include "lockstep/nn/experts.hpp"

namespace lockstep::detail {

/// `count` and `top_k` are the names of those fields, and `options` has the defaults.
inline ExpertOptions read_experts(const ConfigFields& fields, const LlamaConfig& config,
                                  const char* count, const char* top_k, ExpertOptions options) {
  constexpr std::size_t most_experts = 1024;
  options.width = config.width;
  options.init_deviation = config.init_deviation;
  fields.read(count, options.experts);
  fields.read(top_k, options.top_k);
  if (options.experts > most_experts) {
    fields.refuse(count, concat("it must be at most ", most_experts));
  }
  if (options.top_k > options.experts) {
    fields.refuse(top_k, concat("there are only ", options.experts, " experts"));
  }
  return options;
}

/// The weight of the balancing loss. transformers adds it only under output_router_logits.
inline double read_balance(const ConfigFields& fields) {
  return fields.flag_or("output_router_logits", false)
             ? fields.number_or("router_aux_loss_coef", 0.001)
             : 0;
}

}  // namespace lockstep::detail
