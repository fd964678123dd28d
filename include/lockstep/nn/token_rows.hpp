#pragma once

// Rows of a language model's frozen embedding and head that are trained beside its adapters, as
// PEFT's trainable tokens are. A small parameter holds them, and the layer uses it in their place.

#include <cstdint>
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

HasTokenLayers::Layers token_layers_of(Module& model);

/// A copy of the rows `ids` of `table`. It reads no other row of a table that is still in its file.
Tensor copy_of_rows(const Parameter& table, const std::vector<std::int32_t>& ids);

/// Returns the rows that it gave `model`: one set if the head is tied, and otherwise up to two.
std::vector<TokenRows> attach_token_rows(Module& model, const TokenLists& tokens);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/nn/token_rows.ipp"
#endif
