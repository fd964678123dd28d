#pragma once

// BERT's rewriting of text, as the `tokenizers` library does it. Needs the target
// lockstep::unicode.

#include <string>
#include <string_view>

namespace lockstep::detail {

/// The steps run in the order of the members.
struct BertNormalizer {
  bool clean = true;    ///< Drops control characters, and turns all whitespace into spaces.
  bool chinese = true;  ///< Puts spaces around each CJK ideograph, which makes it a word.
  bool strip_accents = true;
  bool lowercase = true;

  /// `text` is valid UTF-8.
  std::string apply(std::string_view text) const;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/bert_normalizer.ipp"
#endif
