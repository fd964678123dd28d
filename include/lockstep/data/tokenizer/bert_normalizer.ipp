#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/bert_normalizer.hpp"
#include "lockstep/data/tokenizer/normal_forms.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

#ifdef LOCKSTEP_WITH_UTF8PROC
/// Calls `visit(code, category, bytes)` on each character of valid UTF-8.
template <class Visit>
void for_each_character(std::string_view text, const Visit& visit) {
  while (!text.empty()) {
    utf8proc_int32_t code = 0;
    const auto size = static_cast<std::size_t>(
        utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data()), -1, &code));
    visit(code, utf8proc_category(code), text.substr(0, size));
    text.remove_prefix(size);
  }
}

inline bool is_ideograph(int code) {
  // Unicode's extension E starts at U+2B820, but `tokenizers` starts it at U+2B920.
  constexpr std::array<std::pair<int, int>, 7> blocks{{{0x3400, 0x4DBF},
                                                       {0x4E00, 0x9FFF},
                                                       {0xF900, 0xFAFF},
                                                       {0x20000, 0x2A6DF},
                                                       {0x2A700, 0x2B81F},
                                                       {0x2B920, 0x2CEAF},
                                                       {0x2F800, 0x2FA1F}}};
  return code >= blocks[0].first && std::any_of(blocks.begin(), blocks.end(), [&](auto block) {
           return code >= block.first && code <= block.second;
         });
}

LOCKSTEP_INLINE std::string BertNormalizer::apply(std::string_view text) const {
  std::string cleaned;
  bool ascii = true;
  for_each_character(text, [&](int code, utf8proc_category_t category, std::string_view bytes) {
    const bool space = code == '\t' || code == '\n' || code == '\r' ||
                       category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL ||
                       category == UTF8PROC_CATEGORY_ZP;
    const bool control = code == 0xFFFD || category == UTF8PROC_CATEGORY_CC ||
                         category == UTF8PROC_CATEGORY_CF || category == UTF8PROC_CATEGORY_CO;
    ascii = ascii && code < 0x80;
    if (clean && (space || control)) {
      cleaned += space ? " " : "";
    } else if (chinese && is_ideograph(code)) {
      cleaned.append(" ").append(bytes).append(" ");
    } else {
      cleaned += bytes;
    }
  });
  if (strip_accents && !ascii) {
    cleaned = normal_form(cleaned, "NFD");
  }
  std::string result;
  for_each_character(cleaned, [&](int code, utf8proc_category_t category, std::string_view bytes) {
    if (strip_accents && category == UTF8PROC_CATEGORY_MN) {
      return;
    }
    if (!lowercase) {
      result += bytes;
    } else if (code == 0x130) {  // The one letter whose lower case is two characters.
      result += "i\xCC\x87";
    } else {
      append_utf8(result, static_cast<unsigned>(utf8proc_tolower(code)));
    }
  });
  return result;
}
#else
LOCKSTEP_INLINE std::string BertNormalizer::apply(std::string_view /*text*/) const {
  fail("BERT's normalizer needs utf8proc. Install it, and link the target lockstep::unicode");
}
#endif

}  // namespace lockstep::detail
