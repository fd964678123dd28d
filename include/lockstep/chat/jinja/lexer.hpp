#pragma once

// Cuts a template into tokens, and drops the whitespace that Jinja drops with `trim_blocks` and
// `lstrip_blocks` on, as transformers has them.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/strings.hpp"
#include "lockstep/chat/jinja/value.hpp"

namespace lockstep::detail::jinja {

struct Token {
  enum class Type : std::uint8_t { text, sign, name, literal, end };
  Type type = Type::end;
  std::string spelling =
      {};            ///< Of a name or a sign. The marks that open and close tags are signs.
  Value value = {};  ///< Of text or a literal.
  std::size_t line = 0;
};

class Lexer {
 public:
  /// `line` follows the lexer, so that the caller can say where an error is.
  static std::vector<Token> read(std::string_view source, std::size_t& line) {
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

 private:
  static constexpr std::size_t absent = std::string_view::npos;
  static constexpr std::size_t max_name_bytes = 256;

  Lexer(std::string_view text, std::size_t& line) : rest_(text), line_(line) {}

  static bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
  static bool is_word(char letter) {
    return is_digit(letter) || letter == '_' || (letter >= 'a' && letter <= 'z') ||
           (letter >= 'A' && letter <= 'Z');
  }

  char peek(std::size_t offset = 0) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view take(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    line_ += static_cast<std::size_t>(std::count(taken.begin(), taken.end(), '\n'));
    starts_line_ = taken.empty() ? starts_line_ : taken.ends_with('\n');
    return taken;
  }

  void skip_spaces() { take(rest_.size() - strip_left(rest_).size()); }

  void add(Token::Type type, std::string_view spelling, Value value = {}) {
    tokens_.push_back({type, std::string(spelling), std::move(value), line_});
  }

  void read_text_and_tag() {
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

  void skip_comment() {
    const std::size_t end = rest_.find("#}");
    if (end == absent) {
      fail("a comment has no end");
    }
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    take_closing("#}");
  }

  /// Takes `closing` if it is next, and the whitespace after it that does not count.
  bool take_closing(std::string_view closing) {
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

  void read_tag(std::string_view closing) {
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

  void read_name() {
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

  void read_number() {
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

  void read_string() {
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

  void read_escape(std::string& text) {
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

  std::string_view rest_;
  std::size_t& line_;
  bool starts_line_ = true;
  std::vector<Token> tokens_;
};

}  // namespace lockstep::detail::jinja
