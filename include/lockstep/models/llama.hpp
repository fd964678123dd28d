#pragma once

// Llama (Touvron et al., 2023), and the families that differ from it in options or in parts. The
// parameters have the names, shapes and layouts that transformers gives them.

#include "lockstep/models/language_model.hpp"
#include "lockstep/models/llama_config.hpp"

namespace lockstep {
namespace detail {
DecoderParts parts_of(const LlamaConfig& given);

}  // namespace detail

class Llama : public LanguageModel {
 public:
  using Config = LlamaConfig;

  explicit Llama(const Config& config)
      : LanguageModel(detail::parts_of(config)), config_(detail::resolved(config)) {}

  /// With `key_value_heads` and `head_width` filled in.
  const Config& config() const { return config_; }

 private:
  Config config_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/llama.ipp"
#endif
