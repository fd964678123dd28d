#pragma once

// BERT (Devlin et al., 2019), which MiniLM is too, and DistilBERT (Sanh et al., 2019). The
// parameters have the names that transformers gives them.

#include <string>
#include <vector>

#include "lockstep/core/inline.hpp"
#include "lockstep/models/bert_config.hpp"
#include "lockstep/models/classifier.hpp"

namespace lockstep {

namespace detail::bert {

class Embeddings;

}  // namespace detail::bert

/// An encoder whose head reads each text's first token, which should be [CLS].
class BertClassifier : public Classifier {
 public:
  BertClassifier(const BertConfig& config, std::vector<std::string> labels);

  const BertConfig& config() const { return config_; }

 private:
  ModuleList& blocks() final { return blocks_; }
  LOCKSTEP_INLINE Tensor logits_of(const detail::PackedTexts& row) final;

  BertConfig config_;
  detail::bert::Embeddings& embeddings_;
  ModuleList& blocks_;
  detail::TaskHead& pooler_;
  detail::TaskHead& head_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/models/bert.ipp"
#endif
