#pragma once

// Rows of a language model's frozen embedding and head that are trained beside its adapters, as
// PEFT's trainable tokens are. A small parameter holds them, and the layer uses it in their place.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <vector>

#include "lockstep/nn/layers.hpp"

namespace lockstep::detail {

inline constexpr const char* token_rows_name = "token_adapter.trainable_tokens_delta";  // PEFT's.

/// An untrained row must change a lot in a short run, so its learning rate is this multiple of the
/// adapters'.
inline constexpr double token_rows_lr_ratio = 10;

struct TokenRows {
  std::vector<std::int32_t> ids{};
  Parameter values{};  ///< [ids, width]. Whole rows, though PEFT's name says delta.
  Parameter table{};   ///< The frozen weight whose rows they replace.

  bool empty() const { return ids.empty(); }
};

/// The tokens whose rows are trained, for each layer. A tied head shares the embedding's.
struct TokenLists {
  std::vector<std::int32_t> embedding{};
  std::vector<std::int32_t> head{};
};

/// A model that reads tokens and predicts them.
class HasTokenLayers {
 public:
  struct Layers {
    Embedding& embedding;
    Linear& head;
    TokenRows& embedding_rows;
    TokenRows& head_rows;
  };

  virtual ~HasTokenLayers() = default;
  virtual Layers token_layers() = 0;
};

inline HasTokenLayers::Layers token_layers_of(Module& model) {
  auto* const layers = dynamic_cast<HasTokenLayers*>(&model);
  if (layers == nullptr) {
    fail("only a LanguageModel has rows for tokens that can be trained beside its adapters");
  }
  return layers->token_layers();
}

/// A copy of the rows `ids` of `table`. It reads no other row of a table that is still in its file.
inline Tensor copy_of_rows(const Parameter& table, const std::vector<std::int32_t>& ids) {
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

/// Returns the rows that it gave `model`: one set if the head is tied, and otherwise up to two.
inline std::vector<TokenRows> attach_token_rows(Module& model, const TokenLists& tokens) {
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
