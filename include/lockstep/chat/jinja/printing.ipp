#pragma once

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <vector>

#include "lockstep/chat/jinja/printing.hpp"
#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail::jinja {

LOCKSTEP_INLINE std::string real_text(double value) {
  const double size = std::abs(value);
  const bool plain = size == 0 || (size >= 1e-4 && size < 1e16);
  std::array<char, 32> digits{};
  char* end = std::to_chars(digits.data(), digits.data() + digits.size(), value,
                            plain ? std::chars_format::fixed : std::chars_format::scientific)
                  .ptr;
  const std::string text(digits.data(), end);
  return plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

inline std::string hex_digits(unsigned code, std::size_t count) {
  std::string digits(count, '0');
  for (; count > 0; code /= 16) {
    digits[--count] = "0123456789abcdef"[code % 16];
  }
  return digits;
}

/// Whether `repr` shows a character as it is. Past Latin-1 that takes Unicode's tables, so this
/// knows only some ranges that are printable throughout, and refuses the rest.
inline bool is_printable(unsigned code) {
  if (code < 0x100) {
    return (code >= 0x20 && code < 0x7F) || (code > 0xA0 && code != 0xAD);
  }
  constexpr std::array<std::array<unsigned, 2>, 10> printable{{{0x100, 0x377},
                                                               {0x3A3, 0x52F},
                                                               {0x2010, 0x2027},
                                                               {0x20A0, 0x20BF},
                                                               {0x2190, 0x2426},
                                                               {0x2460, 0x2B73},
                                                               {0x3001, 0x303F},
                                                               {0x4E00, 0x9FFF},
                                                               {0xAC00, 0xD7A3},
                                                               {0x1F300, 0x1F6D7}}};
  for (const auto& [first, last] : printable) {
    if (code >= first && code <= last) {
      return true;
    }
  }
  unsupported("printing a list or dict that holds U+", hex_digits(code, code > 0xFFFF ? 6 : 4));
}

LOCKSTEP_INLINE void append_repr(std::string& out, std::string_view text) {
  const bool doubled = text.find('\'') != text.npos && text.find('"') == text.npos;
  const char quote = doubled ? '"' : '\'';
  out += quote;
  for (const std::string_view character : characters_of(text)) {
    const std::size_t named = std::string_view("\n\r\t").find(character);
    if (character[0] == quote || character[0] == '\\') {
      out += {'\\', character[0]};
    } else if (named != text.npos) {
      out += {'\\', "nrt"[named]};
    } else if (is_printable(code_of(character))) {
      out += character;
    } else {
      out += "\\x" + hex_digits(code_of(character), 2);
    }
  }
  out += quote;
}

LOCKSTEP_INLINE void append_repr(std::string& out, const Value& value) {
  if (value.is(Kind::none)) {
    out += "None";
  } else if (value.is(Kind::boolean)) {
    out += value.truthy() ? "True" : "False";
  } else if (value.is_number()) {
    out += value.is_whole() ? std::to_string(value.whole()) : real_text(value.number());
  } else if (value.is(Kind::string)) {
    append_repr(out, value.text());
  } else if (value.is(Kind::list) || value.is(Kind::tuple) || value.is(Kind::dict)) {
    const std::string_view brackets =
        value.is(Kind::list) ? "[]" : (value.is(Kind::dict) ? "{}" : "()");
    out += brackets[0];
    for (std::size_t index = 0; index < value.items().size(); ++index) {
      out += index == 0 ? "" : (value.is(Kind::dict) && index % 2 == 1 ? ": " : ", ");
      append_repr(out, value.items()[index]);
    }
    out += value.is(Kind::tuple) && value.items().size() == 1 ? "," : "";
    out += brackets[1];
  } else {
    unsupported("printing ", value.described());
  }
}

LOCKSTEP_INLINE void append_text(std::string& out, const Value& value, Budget& budget) {
  budget.spend(value.bytes());
  if (value.is_text()) {
    out += value.text();
  } else if (!value.is(Kind::undefined)) {
    append_repr(out, value);
  }
}

LOCKSTEP_INLINE std::string text_of(const Value& value, Budget& budget) {
  std::string text;
  append_text(text, value, budget);
  return text;
}

LOCKSTEP_INLINE std::string JsonWriter::operator()(const Value& value) {
  budget_.spend(value.bytes());
  write(value, 0);
  return std::move(out_);
}

LOCKSTEP_INLINE void JsonWriter::write(const Value& value, std::size_t depth) {
  if (value.is_text()) {
    write_string(value.text());
  } else if (value.is(Kind::none)) {
    out_ += "null";
  } else if (value.is(Kind::boolean)) {
    out_ += value.truthy() ? "true" : "false";
  } else if (value.is_number() && std::isfinite(value.number())) {
    append_repr(out_, value);
  } else if (value.is(Kind::list) || value.is(Kind::tuple) || value.is(Kind::dict)) {
    write_items(value, depth);
  } else {
    fail("tojson cannot write ", value.described());
  }
}

LOCKSTEP_INLINE void JsonWriter::write_items(const Value& value, std::size_t depth) {
  const Values& items = value.items();
  const bool dict = value.is(Kind::dict);
  std::vector<std::size_t> order(dict ? items.size() / 2 : items.size());
  std::iota(order.begin(), order.end(), 0);
  if (dict && style_.sort_keys) {
    std::sort(order.begin(), order.end(), [&](std::size_t left, std::size_t right) {
      return items[2 * left].text() < items[2 * right].text();
    });
  }
  out_ += dict ? '{' : '[';
  for (const std::size_t index : order) {
    budget_.spend(style_.comma.size() + style_.colon.size());
    out_ += index == order.front() ? "" : style_.comma;
    start_line(depth + 1);
    if (dict) {
      if (!items[2 * index].is_text()) {
        unsupported("tojson of a dict whose key is ", items[2 * index].described());
      }
      write_string(items[2 * index].text());
      out_ += style_.colon;
    }
    write(items[dict ? 2 * index + 1 : index], depth + 1);
  }
  if (!order.empty()) {
    start_line(depth);
  }
  out_ += dict ? '}' : ']';
}

LOCKSTEP_INLINE void JsonWriter::start_line(std::size_t depth) {
  if (style_.indent) {
    budget_.spend(style_.indent->size(), depth);
    out_ += '\n';
    for (std::size_t level = 0; level < depth; ++level) {
      out_ += *style_.indent;
    }
  }
}

LOCKSTEP_INLINE void JsonWriter::write_string(std::string_view text) {
  out_ += '"';
  while (!text.empty()) {
    const std::string_view character = front_character(text);
    text.remove_prefix(character.size());
    const unsigned code = code_of(character);
    if (const std::size_t named = std::string_view("\"\\\n\r\t\b\f").find(character);
        named != text.npos) {
      out_ += {'\\', "\"\\nrtbf"[named]};
    } else if (code >= 0x20 && (code < 0x7F || !style_.ensure_ascii)) {
      out_ += character;
    } else if (code < 0x10000) {
      out_ += "\\u" + hex_digits(code, 4);
    } else {
      out_ += "\\u" + hex_digits(0xD800 + (code - 0x10000) / 0x400, 4);
      out_ += "\\u" + hex_digits(0xDC00 + code % 0x400, 4);
    }
  }
  out_ += '"';
}

}  // namespace lockstep::detail::jinja
