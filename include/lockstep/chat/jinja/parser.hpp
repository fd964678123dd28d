#pragma once

// Parses a template into a tree of statements.

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/expression_parser.hpp"

namespace lockstep::detail::jinja {

struct Statement;
using Block = std::vector<Statement>;

struct Statement {
  /// Each with its expressions and blocks.
  enum class Form : std::uint8_t {
    print,    ///< The value.
    branch,   ///< A condition and a block for `if` and each `elif`, then the block of `else`.
    loop,     ///< The target, the values and maybe a condition. The body, then that of `else`.
    set,      ///< The target and the value.
    capture,  ///< The target, and the block whose text it gets.
    macro,    ///< The name, then each parameter as a variable or as a keyword. The body.
    scope,    ///< The block of `generation`, which marks an answer and changes no text.
    stop,     ///< `break`
    skip,     ///< `continue`
  };
  Form form = Form::print;
  std::size_t line = 0;
  std::vector<Expression> expressions = {};
  std::vector<Block> blocks = {};
};

class Parser : ExpressionParser {
 public:
  /// `line` follows the parser, so that the caller can say where an error is.
  static Block parse(std::string_view source, std::size_t& line);

 private:
  Parser(std::vector<Token> tokens, std::size_t& line)
      : ExpressionParser(std::move(tokens), line) {}

  /// Reads up to a tag with one of the names in `ends`, and leaves that name as the next token.
  Block block(std::initializer_list<std::string_view> ends);

  /// Closes the current tag, adds a block to `statement`, and returns the name that ended it.
  std::string body(Statement& statement, std::initializer_list<std::string_view> ends,
                   bool in_loop);

  void tag(Statement& statement);
  void branch(Statement& statement);
  void loop(Statement& statement);
  void assignment(Statement& statement);
  void macro(Statement& statement);

  /// A name to assign to, or a tuple of them.
  Expression targets();

  bool in_loop_ = false;
};

}  // namespace lockstep::detail::jinja

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/jinja/parser.ipp"
#endif
