#pragma once

// The pre-tokenizer of vocabularies that come from SentencePiece, such as Llama 2's and Gemma's.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "lockstep/data/json.hpp"
#include "lockstep/data/tokenizer/normalizer.hpp"
#include "lockstep/data/tokenizer/settings.hpp"

namespace lockstep::detail {

/// Where a piece of text lies among the added tokens of its document.
enum class PiecePlace : std::uint8_t { document_start, after_token, continued };

/// Turns spaces into `space_mark`, and may put one before the text.
class Metaspace {
 public:
  /// Older files do both in the normalizer. They have no pre-tokenizer, or one that splits at
  /// spaces, which does nothing once the normalizer has replaced them.
  Metaspace(const Json& settings, const Normalizer& normalizer, const std::string& source);

  bool prepends() const { return at_start_; }

  /// Calls `visit` on each word of `text`.
  template <class Visit>
  void split(std::string_view text, PiecePlace place, const Visit& visit) const {
    if (text.empty()) {
      return;
    }
    std::string marked = replace_all(text, " ", space_mark);
    const bool prepend = place == PiecePlace::document_start
                             ? at_start_
                             : place == PiecePlace::after_token && after_tokens_;
    if (prepend && !marked.starts_with(space_mark)) {
      marked.insert(0, space_mark);
    }
    for (std::string_view rest = marked; !rest.empty();) {
      const std::size_t end = std::min(splits_ ? rest.find(space_mark, 1) : rest.npos, rest.size());
      visit(rest.substr(0, end));
      rest.remove_prefix(end);
    }
  }

 private:
  void read(const Json& step, const std::string& source);

  bool at_start_ = false;      // A mark goes before a document,
  bool after_tokens_ = false;  // and after each added token.
  bool splits_ = false;        // Each mark starts a word.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/metaspace.ipp"
#endif
