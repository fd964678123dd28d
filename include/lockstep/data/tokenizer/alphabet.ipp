#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/alphabet.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string_view character_at(std::string_view text, std::size_t index) {
  std::size_t end = index + 1;
  while (end < text.size() && continues_character(text[end])) {
    ++end;
  }
  return text.substr(index, end - index);
}

LOCKSTEP_INLINE std::string_view character_before(std::string_view text, std::size_t index) {
  std::size_t begin = index - 1;
  while (begin > 0 && continues_character(text[begin])) {
    --begin;
  }
  return text.substr(begin, index - begin);
}

LOCKSTEP_INLINE void Alphabet::join(std::string_view left, std::string_view right) {
  if (!left.empty() && !right.empty()) {
    joined_.insert(packed(character_before(left, left.size()), character_at(right, 0)));
  }
}

LOCKSTEP_INLINE std::optional<std::int32_t> Alphabet::id_of(std::string_view character) const {
  const auto found = ids_.find(packed(character));
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

LOCKSTEP_INLINE bool Alphabet::separates(std::string_view left, std::string_view right) const {
  return separable_ && !joined_.contains(packed(left, right)) && id_of(left) && id_of(right);
}

LOCKSTEP_INLINE std::uint32_t Alphabet::packed(std::string_view character) {
  std::uint32_t bytes = 0;
  for (std::size_t index = 0; index < character.size(); ++index) {
    bytes = bytes << 8U | byte_at(character, index);
  }
  return bytes;
}

LOCKSTEP_INLINE std::uint64_t Alphabet::packed(std::string_view left, std::string_view right) {
  return std::uint64_t{packed(left)} << 32U | packed(right);
}

}  // namespace lockstep::detail
