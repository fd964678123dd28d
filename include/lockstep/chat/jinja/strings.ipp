#pragma once

#include <algorithm>

#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail::jinja {

LOCKSTEP_INLINE bool is_one_of(std::string_view word,
                               std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

LOCKSTEP_INLINE std::string_view front_character(std::string_view text) {
  return text.substr(0, first_character(text).size);
}

inline std::string_view back_character(std::string_view text) {
  std::size_t begin = text.size() - 1;
  while (begin > 0 && continues_character(text[begin])) {
    --begin;
  }
  return text.substr(begin);
}

LOCKSTEP_INLINE unsigned code_of(std::string_view character) {
  if (character.size() == 1) {
    return byte_at(character, 0);
  }
  unsigned code = byte_at(character, 0) & (0x7FU >> std::min<std::size_t>(character.size(), 7));
  for (std::size_t index = 1; index < character.size(); ++index) {
    code = (code << 6U) | (byte_at(character, index) & 0x3FU);
  }
  return code;
}

LOCKSTEP_INLINE std::vector<std::string_view> characters_of(std::string_view text) {
  std::vector<std::string_view> characters;
  while (!text.empty()) {
    characters.push_back(front_character(text));
    text.remove_prefix(characters.back().size());
  }
  return characters;
}

LOCKSTEP_INLINE bool is_space(std::string_view character) {
  const unsigned code = code_of(character);
  return (code >= 9 && code <= 13) || (code >= 0x1C && code <= 0x20) || code == 0x85 ||
         code == 0xA0 || code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 ||
         code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

/// Whether `character` is in `set`, or with no set whether it is a space.
inline bool is_stripped(std::string_view character, const std::string* set) {
  return set == nullptr ? is_space(character) : set->find(character) != std::string::npos;
}

LOCKSTEP_INLINE std::string_view strip_left(std::string_view text, const std::string* set) {
  while (!text.empty() && is_stripped(front_character(text), set)) {
    text.remove_prefix(front_character(text).size());
  }
  return text;
}

LOCKSTEP_INLINE std::string_view strip_right(std::string_view text, const std::string* set) {
  while (!text.empty() && is_stripped(back_character(text), set)) {
    text.remove_suffix(back_character(text).size());
  }
  return text;
}

LOCKSTEP_INLINE std::string_view strip(std::string_view text) {
  return strip_left(strip_right(text));
}

LOCKSTEP_INLINE std::size_t search(std::string_view text, std::string_view part, std::size_t from,
                                   Budget& budget) {
  constexpr std::size_t short_part = 32;
  const std::string_view head = part.substr(0, short_part);
  for (;;) {
    const std::size_t found = text.find(head, from);
    budget.spend(std::min(found, text.size()) - from + part.size());
    if (found == std::string_view::npos || text.substr(found).starts_with(part)) {
      return found;
    }
    from = found + 1;
  }
}

LOCKSTEP_INLINE std::string ascii_lower(std::string_view text) {
  std::string lowered(text);
  for (char& letter : lowered) {
    letter = letter >= 'A' && letter <= 'Z' ? static_cast<char>(letter - 'A' + 'a') : letter;
  }
  return lowered;
}

LOCKSTEP_INLINE std::string change_case(std::string_view text, std::string_view how) {
  std::string changed = ascii_lower(text);
  bool in_word = false;
  for (std::size_t index = 0; index < changed.size(); ++index) {
    if (byte_at(changed, index) >= 0x80) {
      unsupported("'", how, "' of text that is not ASCII");
    }
    char& letter = changed[index];
    const bool is_letter = letter >= 'a' && letter <= 'z';
    if (is_letter &&
        (how == "upper" || (how == "capitalize" && index == 0) || (how == "title" && !in_word))) {
      letter = static_cast<char>(letter - 'a' + 'A');
    }
    in_word = is_letter;
  }
  return changed;
}

LOCKSTEP_INLINE std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    switch (letter) {
      case '&':
        escaped += "&amp;";
        break;
      case '<':
        escaped += "&lt;";
        break;
      case '>':
        escaped += "&gt;";
        break;
      case '\'':
      case '"':
        escaped += "&#" + std::to_string(int{letter}) + ';';
        break;
      default:
        escaped += letter;
    }
  }
  return escaped;
}

}  // namespace lockstep::detail::jinja
