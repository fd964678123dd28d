#pragma once

// Mistral is Llama, with a window in every layer or in none.

#include "lockstep/io/hugging_face/family.hpp"
#include "lockstep/io/hugging_face/family_fields.hpp"

namespace lockstep::detail::mistral {

inline ModelConfig read(const ConfigFields& fields) {
  fields.require("layer_types", {}, "transformers gives all of Mistral's layers one window");
  LlamaConfig config =
      read_decoder(fields, {.positions = 131072, .key_value_heads = 8, .inner = 14336});
  read_common_window(fields, config, 4096);
  return config;
}

inline constexpr Family family{
    .model_type = "mistral",
    .name = "Mistral",
    .classes = {"MistralForCausalLM", "MistralModel"},
    .read = read,
    .gguf = {.name = "llama", .interleaves_pairs = true, .has_rotary_table = true},
    .files = {.wrapper_type = "mistral3",
              .wrapper_class = "Mistral3ForConditionalGeneration",
              .has_outer_body = true}};

}  // namespace lockstep::detail::mistral
