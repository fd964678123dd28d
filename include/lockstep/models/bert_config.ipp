#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/models/bert_config.hpp"
#include "lockstep/models/config_check.hpp"

namespace lockstep {

LOCKSTEP_INLINE void BertConfig::validate() const {
  const detail::ConfigCheck check{"BERT"};
  check.size("vocabulary", vocabulary);
  check.size("positions", positions);
  check.size("width", width);
  check.size("layers", layers, 1, detail::ConfigCheck::most_layers);
  check.size("heads", heads);
  check.size("inner", inner);
  check.size("token_types", token_types);
  check.size("padding_token", padding_token.value_or(0), 0, vocabulary - 1);
  check.multiple("width", width, "heads", heads);
  check.at_least("epsilon", epsilon, 0);
  check.at_least("init_deviation", init_deviation, 0);
  check.probability("hidden_dropout", hidden_dropout);
  check.probability("attention_dropout", attention_dropout);
  check.probability("head_dropout", head_dropout);
}

namespace detail {

LOCKSTEP_INLINE BertConfig resolved(BertConfig config) {
  config.validate();
  return config;
}

}  // namespace detail

}  // namespace lockstep
