#pragma once

#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE std::string hex_byte(unsigned byte) {
  constexpr std::string_view digits = "0123456789ABCDEF";
  return {'0', 'x', digits[byte / 16 % 16], digits[byte % 16]};
}

LOCKSTEP_INLINE void append_utf8(std::string& text, unsigned code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  unsigned following = code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3);
  text += static_cast<char>((0xFF80U >> following) | (code >> (6 * following)));
  while (following-- > 0) {
    text += static_cast<char>(0x80U | ((code >> (6 * following)) & 0x3FU));
  }
}

}  // namespace detail

LOCKSTEP_INLINE std::string Utf8Stream::push(std::string_view bytes) {
  held_ += bytes;
  std::string text;
  std::string_view rest = held_;
  while (!rest.empty()) {
    const detail::Utf8Character next = detail::first_character(rest);
    if (next.cut_short) {
      break;
    }
    text += next.whole ? rest.substr(0, next.size) : replacement;
    rest.remove_prefix(next.size);
  }
  held_.erase(0, held_.size() - rest.size());
  return text;
}

LOCKSTEP_INLINE std::string Utf8Stream::finish() {
  std::string text(held_.empty() ? std::string_view() : replacement);
  held_.clear();
  return text;
}

LOCKSTEP_INLINE std::string to_valid_utf8(std::string_view bytes) {
  Utf8Stream stream;
  std::string text = stream.push(bytes);
  text += stream.finish();
  return text;
}

namespace detail {

LOCKSTEP_INLINE std::string excerpt(std::string_view bytes, std::size_t limit) {
  std::string text;
  for (const char byte : to_valid_utf8(bytes.substr(0, limit))) {
    text += static_cast<unsigned char>(byte) < 0x20 ? '?' : byte;
  }
  return bytes.size() > limit ? text + "..." : text;
}

}  // namespace detail

}  // namespace lockstep
