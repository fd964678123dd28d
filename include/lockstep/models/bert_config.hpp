#pragma once

#include <cstddef>
#include <optional>

#include "lockstep/autograd/ops/functions.hpp"

namespace lockstep {

/// The defaults are the sizes of BERT-base.
struct BertConfig {
  /// DistilBERT has other names, no token types, less dropout, and a ReLU in its head.
  bool distilled = false;
  std::size_t vocabulary = 30522;
  std::size_t positions = 512;
  std::size_t width = 768;
  std::size_t layers = 12;
  std::size_t heads = 12;
  std::size_t inner = 3072;     ///< The width inside a block's MLP.
  std::size_t token_types = 2;  ///< Every token is of the first.
  double epsilon = 1e-12;
  Gelu gelu = Gelu::erf;
  double hidden_dropout = 0;
  double attention_dropout = 0;
  double head_dropout = 0;
  double init_deviation = 0.02;
  std::optional<std::size_t> padding_token{};  ///< Its embedding gets no gradient.

  bool operator==(const BertConfig&) const = default;

  /// Throws an error that names the first field that no model can have.
  void validate() const;
};

namespace detail {

BertConfig resolved(BertConfig config);

}  // namespace detail

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/bert_config.ipp"
#endif
