#pragma once

// Cuts a template into tokens, and drops the whitespace that Jinja drops with `trim_blocks` and
// `lstrip_blocks` on, as transformers has them.

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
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
  static std::vector<Token> read(std::string_view source, std::size_t& line);

 private:
  static constexpr std::size_t absent = std::string_view::npos;
  static constexpr std::size_t max_name_bytes = 256;

  Lexer(std::string_view text, std::size_t& line) : rest_(text), line_(line) {}

  static bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
  static bool is_word(char letter);

  char peek(std::size_t offset = 0) const { return offset < rest_.size() ? rest_[offset] : '\0'; }

  std::string_view take(std::size_t count);

  void skip_spaces() { take(rest_.size() - strip_left(rest_).size()); }

  void add(Token::Type type, std::string_view spelling, Value value = {});
  void read_text_and_tag();
  void skip_comment();

  /// Takes `closing` if it is next, and the whitespace after it that does not count.
  bool take_closing(std::string_view closing);

  void read_tag(std::string_view closing);
  void read_name();
  void read_number();
  void read_string();
  void read_escape(std::string& text);

  std::string_view rest_;
  std::size_t& line_;
  bool starts_line_ = true;
  std::vector<Token> tokens_;
};

}  // namespace lockstep::detail::jinja

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/jinja/lexer.ipp"
#endif
