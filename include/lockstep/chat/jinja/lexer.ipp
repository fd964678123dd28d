#pragma once

#include <algorithm>
#include <charconv>
#include <system_error>
#include <utility>

#include "lockstep/chat/jinja/lexer.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail::jinja {

LOCKSTEP_INLINE std::vector<Token> Lexer::read(std::string_view source, std::size_t& line) {
  std::string text;
  for (std::size_t index = 0; index < source.size(); ++index) {
    if (!source.substr(index).starts_with("\r\n")) {
      text += source[index] == '\r' ? '\n' : source[index];
    }
  }
  if (text.ends_with('\n')) {
    text.pop_back();
  }
  Lexer lexer(text, line);
  while (!lexer.rest_.empty()) {
    lexer.read_text_and_tag();
  }
  lexer.add(Token::Type::end, "the end of the template");
  return std::move(lexer.tokens_);
}

LOCKSTEP_INLINE bool Lexer::is_word(char letter) {
  return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z') ||
         (letter >= 'A' && letter <= 'Z');
}

LOCKSTEP_INLINE std::string_view Lexer::take(std::size_t count) {
  const std::string_view taken = rest_.substr(0, count);
  rest_.remove_prefix(taken.size());
  line_ += static_cast<std::size_t>(std::count(taken.begin(), taken.end(), '\n'));
  starts_line_ = taken.empty() ? starts_line_ : taken.ends_with('\n');
  return taken;
}

LOCKSTEP_INLINE void Lexer::add(Token::Type type, std::string_view spelling, Value value) {
  tokens_.push_back({type, std::string(spelling), std::move(value), line_});
}

LOCKSTEP_INLINE void Lexer::read_text_and_tag() {
  std::size_t size = rest_.find('{');
  while (size != absent && std::string_view("{%#").find(peek(size + 1)) == absent) {
    size = rest_.find('{', size + 1);
  }
  const bool started_line = starts_line_;
  std::string_view text = take(size);
  const std::string_view opening = take(2);
  const char control = peek();
  if (control == '-' || control == '+') {
    take(1);
    text = control == '-' ? strip_right(text) : text;
  } else if (opening == "{%" || opening == "{#") {
    const std::size_t last_line = text.rfind('\n') + 1;  // 0 if there is only one.
    if ((last_line > 0 || started_line) && strip_left(text.substr(last_line)).empty()) {
      text = text.substr(0, last_line);
    }
  }
  if (!text.empty()) {
    add(Token::Type::text, "text", Value::string(std::string(text)));
  }
  if (opening == "{#") {
    skip_comment();
  } else if (!opening.empty()) {
    add(Token::Type::sign, opening);
    read_tag(opening == "{{" ? "}}" : "%}");
  }
}

LOCKSTEP_INLINE void Lexer::skip_comment() {
  const std::size_t end = rest_.find("#}");
  if (end == absent) {
    fail("a comment has no end");
  }
  take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
  take_closing("#}");
}

LOCKSTEP_INLINE bool Lexer::take_closing(std::string_view closing) {
  const bool block = closing != "}}";
  const char control = peek() == '-' || (peek() == '+' && block) ? peek() : '\0';
  if (!rest_.substr(control == '\0' ? 0 : 1).starts_with(closing)) {
    return false;
  }
  take(control == '\0' ? 2 : 3);
  if (control == '-') {
    skip_spaces();
  } else if (control == '\0' && block && peek() == '\n') {
    take(1);
  }
  return true;
}

LOCKSTEP_INLINE void Lexer::read_tag(std::string_view closing) {
  std::size_t braces = 0;  // Inside a dict, }} does not close the tag.
  for (skip_spaces(); braces > 0 || !take_closing(closing); skip_spaces()) {
    if (rest_.empty()) {
      fail("a tag has no closing ", closing);
    }
    if (peek() == '"' || peek() == '\'') {
      read_string();
    } else if (is_digit(peek())) {
      read_number();
    } else if (is_word(peek())) {
      read_name();
    } else {
      braces += peek() == '{' ? 1 : 0;
      braces -= peek() == '}' && braces > 0 ? 1 : 0;
      const bool pair = is_one_of(rest_.substr(0, 2), {"==", "!=", "<=", ">=", "//", "**"});
      add(Token::Type::sign, take(pair ? 2 : front_character(rest_).size()));
    }
  }
  add(Token::Type::sign, closing);
}

LOCKSTEP_INLINE void Lexer::read_name() {
  std::size_t size = 1;
  while (is_word(peek(size))) {
    ++size;
  }
  if (size > max_name_bytes) {
    fail("a name is longer than the limit of ", max_name_bytes, " letters");
  }
  if (rest_.substr(0, size) == "raw" && tokens_.back().spelling == "{%") {
    unsupported("the tag 'raw'");  // What follows need not be Jinja, so the parser is too late.
  }
  add(Token::Type::name, take(size));
}

LOCKSTEP_INLINE void Lexer::read_number() {
  std::size_t size = 0;
  const auto digits = [&](std::size_t skipped) {
    const bool found = is_digit(peek(size + skipped));
    for (size += found ? skipped : 0; found && is_digit(peek(size));) {
      ++size;
    }
    return found;
  };
  digits(0);
  bool real = tokens_.back().spelling != "." && peek(size) == '.' && digits(1);
  if (peek(size) == 'e' || peek(size) == 'E') {
    real = digits(peek(size + 1) == '-' || peek(size + 1) == '+' ? 2 : 1) || real;
  }
  std::int64_t whole = 0;
  double number = 0;
  const char* const end = rest_.data() + size;
  const std::errc error = real ? std::from_chars(rest_.data(), end, number).ec
                               : std::from_chars(rest_.data(), end, whole).ec;
  if (error != std::errc() || peek(size) == '_') {
    unsupported("the number ", excerpt(rest_.substr(0, size + 1)));
  }
  take(size);
  add(Token::Type::literal, "a number", real ? Value::real(number) : Value::integer(whole));
}

LOCKSTEP_INLINE void Lexer::read_string() {
  const char quote = take(1)[0];
  std::string text;
  while (peek() != quote) {
    if (rest_.empty()) {
      fail("a string has no closing quote");
    }
    if (const char letter = take(1)[0]; letter != '\\') {
      text += letter;
    } else {
      read_escape(text);
    }
  }
  take(1);
  add(Token::Type::literal, "a string", Value::string(std::move(text)));
}

LOCKSTEP_INLINE void Lexer::read_escape(std::string& text) {
  const char letter = peek();
  const std::size_t digits = letter == 'x' ? 2 : (letter == 'u' ? 4 : (letter == 'U' ? 8 : 0));
  if (const std::size_t named = std::string_view("ntrabfv\\'\"").find(letter); named != absent) {
    text += "\n\t\r\a\b\f\v\\'\""[named];
    take(1);
  } else if (letter == '\n') {
    take(1);
  } else if (digits > 0 || (letter >= '0' && letter <= '7')) {
    const std::string_view number = digits > 0 ? rest_.substr(1, digits) : rest_.substr(0, 3);
    unsigned code = 0;
    const char* const end =
        std::from_chars(number.data(), number.data() + number.size(), code, digits > 0 ? 16 : 8)
            .ptr;
    if (end < number.data() + digits || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
      fail("the escape \\", excerpt(rest_.substr(0, digits + 1)), " names no character");
    }
    append_utf8(text, code);
    take(static_cast<std::size_t>(end - rest_.data()));
  } else if (letter == 'N' || static_cast<unsigned char>(letter) >= 0x80) {
    unsupported("the escape \\", front_character(rest_));
  } else {
    text += '\\';
  }
}

}  // namespace lockstep::detail::jinja
