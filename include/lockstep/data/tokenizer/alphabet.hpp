#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

namespace lockstep::detail {

/// The character that starts at `index` of valid UTF-8.
std::string_view character_at(std::string_view text, std::size_t index);

/// The character that ends at `index` of valid UTF-8.
std::string_view character_before(std::string_view text, std::size_t index);

/// The characters that a SentencePiece vocabulary starts its merges from.
///
/// Such a tokenizer merges a whole document as one word. But where no merge joins one character to
/// the next, the two sides can be merged apart with the same result. That lets text stream, and
/// lets the pieces be cached.
class Alphabet {
 public:
  void add(std::string_view character, std::int32_t id) { ids_[packed(character)] = id; }

  /// Records a merge of the tokens with these spellings.
  void join(std::string_view left, std::string_view right);

  /// Disables splitting, for a vocabulary whose spellings do not show which characters merges join.
  void join_all() { separable_ = false; }

  std::optional<std::int32_t> id_of(std::string_view character) const;

  /// Whether no token can span the boundary between the adjacent characters `left` and `right`.
  bool separates(std::string_view left, std::string_view right) const;

 private:
  static std::uint32_t packed(std::string_view character);
  static std::uint64_t packed(std::string_view left, std::string_view right);

  std::unordered_map<std::uint32_t, std::int32_t> ids_;
  std::unordered_set<std::uint64_t> joined_;
  bool separable_ = true;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/alphabet.ipp"
#endif
