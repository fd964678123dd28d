#pragma once

#include <algorithm>
#include <cstddef>
#include <set>

#include "lockstep/core/inline.hpp"
#include "lockstep/nn/token_rows.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE HasTokenLayers::Layers token_layers_of(Module& model) {
  auto* const layers = dynamic_cast<HasTokenLayers*>(&model);
  if (layers == nullptr) {
    fail("only a LanguageModel has rows for tokens that can be trained beside its adapters");
  }
  return layers->token_layers();
}

LOCKSTEP_INLINE Tensor copy_of_rows(const Parameter& table, const std::vector<std::int32_t>& ids) {
  const std::size_t width = table.size(1);
  for (const std::int32_t id : ids) {
    if (id < 0 || static_cast<std::size_t>(id) >= table.size(0)) {
      fail("cannot train the row of token ", id, ": the model's vocabulary is ", table.size(0));
    }
  }
  if (Access::values(table).storage || state_of(table).source.gives_words) {
    const NoGrad no_grad;
    return embedding(Tensor({ids.size()}, ids), table);
  }
  Tensor rows = Tensor::empty({ids.size(), width}, table.dtype());
  for (std::size_t row = 0; row < ids.size(); ++row) {
    const std::size_t first = static_cast<std::size_t>(ids[row]) * width;
    state_of(table).source.fill({first, first + width}, table.dtype(),
                                Access::bytes(rows) + row * width * size_of(table.dtype()));
  }
  return rows;
}

/// They start as the table's own, so the model computes what it did.
inline TokenRows make_token_rows(const Parameter& table, const std::vector<std::int32_t>& ids) {
  if (ids.empty()) {
    return {};
  }
  if (std::set(ids.begin(), ids.end()).size() != ids.size()) {
    fail("the tokens whose rows are to be trained must differ, but one is listed twice");
  }
  return {ids, Parameter(copy_of_rows(table, ids)), table};
}

LOCKSTEP_INLINE std::vector<TokenRows> attach_token_rows(Module& model, const TokenLists& tokens) {
  const HasTokenLayers::Layers layers = token_layers_of(model);
  const bool tied = layers.head.weight.is(layers.embedding.weight);
  if (tied && !tokens.head.empty() && tokens.head != tokens.embedding) {
    fail("this model's head is tied to its embedding, so both must train the same tokens");
  }
  const TokenRows input = make_token_rows(layers.embedding.weight, tokens.embedding);
  const TokenRows output = tied ? input : make_token_rows(layers.head.weight, tokens.head);
  layers.embedding_rows = input;
  layers.head_rows = output;
  ModuleAccess::add_parameter(layers.embedding, token_rows_name, input.values);
  ModuleAccess::add_parameter(layers.head, token_rows_name, output.values);
  std::vector<TokenRows> added{input, tied ? TokenRows{} : output};
  std::erase_if(added, [](const TokenRows& rows) { return rows.empty(); });
  return added;
}

}  // namespace lockstep::detail
