#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace lockstep {
namespace detail {

constexpr unsigned byte_at(std::string_view bytes, std::size_t index) {
  return static_cast<unsigned char>(bytes[index]);
}

constexpr bool continues_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xC0U) == 0x80U;
}

/// "0xE9".
std::string hex_byte(unsigned byte);

/// The first character of some bytes. If it is invalid, `size` is the length of the longest prefix
/// that could start a valid one, and at least 1.
struct Utf8Character {
  std::size_t size = 1;
  bool whole = false;
  bool cut_short = false;  ///< The bytes ended first, so more of them might complete it.
};

/// Overlong forms, surrogates and values past U+10FFFF are ruled out by the second byte's range.
constexpr Utf8Character first_character(std::string_view bytes) {
  const unsigned lead = byte_at(bytes, 0);
  if (lead < 0xC2 || lead > 0xF4) {
    return {.whole = lead < 0x80};
  }
  const std::size_t size = lead < 0xE0 ? 2 : (lead < 0xF0 ? 3 : 4);
  unsigned lowest = lead == 0xE0 ? 0xA0 : (lead == 0xF0 ? 0x90 : 0x80);
  unsigned highest = lead == 0xED ? 0x9F : (lead == 0xF4 ? 0x8F : 0xBF);
  for (std::size_t index = 1; index < size; ++index) {
    if (index == bytes.size()) {
      return {.size = index, .cut_short = true};
    }
    if (byte_at(bytes, index) < lowest || byte_at(bytes, index) > highest) {
      return {.size = index};
    }
    lowest = 0x80;
    highest = 0xBF;
  }
  return {.size = size, .whole = true};
}

/// The length of the longest prefix that is whole UTF-8 characters.
constexpr std::size_t valid_utf8_prefix(std::string_view bytes) {
  std::size_t size = 0;
  while (size < bytes.size()) {
    if (byte_at(bytes, size) < 0x80) {
      ++size;
    } else if (const Utf8Character next = first_character(bytes.substr(size)); next.whole) {
      size += next.size;
    } else {
      break;
    }
  }
  return size;
}

void append_utf8(std::string& text, unsigned code);

}  // namespace detail

/// Turns bytes that arrive in pieces, such as sampled tokens, into valid UTF-8. A character split
/// between pieces is held back until it is whole; each broken one becomes U+FFFD.
class Utf8Stream {
 public:
  std::string push(std::string_view bytes);

  /// What is left to print once no more bytes will come.
  std::string finish();

 private:
  static constexpr std::string_view replacement = "\xEF\xBF\xBD";
  std::string held_;
};

/// `bytes` with each broken character replaced by U+FFFD.
std::string to_valid_utf8(std::string_view bytes);

namespace detail {

/// Untrusted bytes for an error message: truncated, valid UTF-8, and with no control characters.
std::string excerpt(std::string_view bytes, std::size_t limit = 120);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/utf8.ipp"
#endif
