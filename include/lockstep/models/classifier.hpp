#pragma once

// Models that give a whole text one label.

#include <cstddef>
#include <string>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/decoder.hpp"
#include "lockstep/nn/task_head.hpp"

namespace lockstep {

namespace detail {

/// Texts laid end to end in one row.
struct PackedTexts {
  Tensor ids;                ///< int32 [1, tokens]
  Tensor positions;          ///< int32 [1, tokens]: each token's place in its text.
  std::vector<Range> texts;  ///< The tokens of each.
};

/// The rows of `x`, [1, tokens, width], of each text's first or last token: [1, texts, width].
Tensor pooled_tokens(const Tensor& x, const std::vector<Range>& texts, bool last);

}  // namespace detail

/// It can be sharded at any ZeRO stage, but not cut into pipeline stages or tensor slices.
class Classifier : public Module {
 public:
  const std::vector<std::string>& labels() const { return labels_; }

  /// The longest text that it reads.
  std::size_t positions() const { return positions_; }

  /// Keeps only each block's input, and computes the rest again during backward.
  void recompute_blocks(bool on = true);

  /// The logits, [batch, labels], of ids of shape [batch, time] that have no padding.
  LOCKSTEP_INLINE Tensor forward(const Tensor& ids) final;

  /// The logits, [texts, labels], of texts laid end to end, which do not attend to each other.
  /// `positions` has the shape of `ids`, and gives each token's place in its text, from 0.
  Tensor logits(const Tensor& ids, const Tensor& positions);

 protected:
  Classifier(std::vector<std::string> labels, std::size_t positions);

 private:
  virtual ModuleList& blocks() = 0;

  /// Returns [1, texts, labels].
  virtual Tensor logits_of(const detail::PackedTexts& row) = 0;

  std::vector<std::string> labels_;
  std::size_t positions_;
};

/// A decoder whose head reads each text's last token, as in LlamaForSequenceClassification.
class DecoderClassifier : public Classifier {
 public:
  DecoderClassifier(const DecoderParts& parts, std::vector<std::string> labels);

 private:
  ModuleList& blocks() final { return body_.list; }
  LOCKSTEP_INLINE Tensor logits_of(const detail::PackedTexts& row) final;

  bool skips_uncounted_;
  detail::DecoderBody& body_;
  detail::TaskHead& head_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/classifier.ipp"
#endif
