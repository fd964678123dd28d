#pragma once

// Rewrites text before it is cut into words, as a tokenizer.json's `normalizer` says.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/data/json.hpp"
#include "lockstep/data/tokenizer/bert_normalizer.hpp"
#include "lockstep/data/tokenizer/normal_forms.hpp"

namespace lockstep::detail {

class Normalizer {
 public:
  Normalizer() = default;

  /// `settings` is null, one step or a Sequence: a normal form or BERT's normalizer, then Prepend
  /// and Replace steps.
  Normalizer(const Json& settings, const std::string& source);

  bool empty() const { return form_.empty() && !bert_ && !prepends_ && !marks_spaces_; }
  const std::string& form() const { return form_; }
  bool is_berts() const { return bert_.has_value(); }
  /// Whether it puts `space_mark` before the text.
  bool prepends() const { return prepends_; }
  /// Whether it turns every space into `space_mark`.
  bool marks_spaces() const { return marks_spaces_; }

  /// `continues` says that `text` is not the first part of what is being normalized.
  std::string apply(std::string_view text, bool continues = false) const;

  /// A place near the end of `text` where it can be cut without changing the result, whatever comes
  /// after it; or 0. No normal form joins an ASCII character to what precedes it.
  std::size_t safe_cut(std::string_view text) const;

 private:
  std::string form_;
  std::optional<BertNormalizer> bert_;
  bool prepends_ = false;
  bool marks_spaces_ = false;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/normalizer.ipp"
#endif
