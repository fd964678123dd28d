#pragma once

// The two ends of a language model under tensor parallelism. Each slice has the embeddings and the
// logits of one run of the vocabulary.

#include <cstddef>
#include <optional>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/head_loss.hpp"
#include "lockstep/nn/split_layers.hpp"

namespace lockstep::detail {

/// A model's embedding of its tokens.
class TokenTable : public Embedding {
 public:
  /// The row `padding` gets no gradient.
  TokenTable(std::size_t vocabulary, std::size_t width, std::optional<std::size_t> padding = {})
      : Embedding(vocabulary, width), vocabulary_(vocabulary), padding_(padding) {}

  LOCKSTEP_INLINE Tensor forward(const Tensor& ids) override;

  /// A table that is tied to the head takes the head's slices as its own.
  void split(const TensorParallel& parallel, const LinearSlices* tied_head);

  TokenRows trained_rows;

 private:
  std::size_t vocabulary_;
  std::optional<std::size_t> padding_;
  TensorParallel parallel_;
  std::vector<Embedding*> slices_;
};

/// Cross-entropy in two choices: the target's slice, and then the target within it. So the ranks
/// exchange two numbers for each token and slice, and no logits.
Tensor split_head_loss(const TensorParallel& parallel, const LinearSlices& head,
                       std::size_t vocabulary, const Tensor& hidden, const Tensor& targets,
                       HeadOutput output);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/split_vocabulary.ipp"
#endif
