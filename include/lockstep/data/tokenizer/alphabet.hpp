#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>
#include <unordered_map>
#include <unordered_set>

#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

/// The character that starts at `index` of valid UTF-8.
inline std::string_view character_at(std::string_view text, std::size_t index) {
  std::size_t end = index + 1;
  while (end < text.size() && continues_character(text[end])) {
    ++end;
  }
  return text.substr(index, end - index);
}

/// The character that ends at `index` of valid UTF-8.
inline std::string_view character_before(std::string_view text, std::size_t index) {
  std::size_t begin = index - 1;
  while (begin > 0 && continues_character(text[begin])) {
    --begin;
  }
  return text.substr(begin, index - begin);
}

/// The characters that a SentencePiece vocabulary starts its merges from.
///
/// Such a tokenizer merges a whole document as one word. But where no merge joins one character to
/// the next, the two sides can be merged apart with the same result. That lets text stream, and
/// lets the pieces be cached.
class Alphabet {
 public:
  void add(std::string_view character, std::int32_t id) { ids_[packed(character)] = id; }

  /// Records a merge of the tokens with these spellings.
  void join(std::string_view left, std::string_view right) {
    if (!left.empty() && !right.empty()) {
      joined_.insert(packed(character_before(left, left.size()), character_at(right, 0)));
    }
  }

  /// Disables splitting, for a vocabulary whose spellings do not show which characters merges join.
  void join_all() { separable_ = false; }

  std::optional<std::int32_t> id_of(std::string_view character) const {
    const auto found = ids_.find(packed(character));
    return found == ids_.end() ? std::nullopt : std::optional(found->second);
  }

  /// Whether no token can span the boundary between the adjacent characters `left` and `right`.
  bool separates(std::string_view left, std::string_view right) const {
    return separable_ && !joined_.contains(packed(left, right)) && id_of(left) && id_of(right);
  }

 private:
  static std::uint32_t packed(std::string_view character) {
    std::uint32_t bytes = 0;
    for (std::size_t index = 0; index < character.size(); ++index) {
      bytes = bytes << 8U | byte_at(character, index);
    }
    return bytes;
  }

  static std::uint64_t packed(std::string_view left, std::string_view right) {
    return std::uint64_t{packed(left)} << 32U | packed(right);
  }

  std::unordered_map<std::uint32_t, std::int32_t> ids_;
  std::unordered_set<std::uint64_t> joined_;
  bool separable_ = true;
};

}  // namespace lockstep::detail
