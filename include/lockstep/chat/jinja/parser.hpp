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
  static Block parse(std::string_view source, std::size_t& line) {
    return Parser(Lexer::read(source, line), line).block({});
  }

 private:
  Parser(std::vector<Token> tokens, std::size_t& line)
      : ExpressionParser(std::move(tokens), line) {}

  /// Reads up to a tag with one of the names in `ends`, and leaves that name as the next token.
  Block block(std::initializer_list<std::string_view> ends) {
    const Level level(nesting_, max_nesting);
    Block statements;
    while (peek().type != Token::Type::end) {
      const Token& token = take();
      Statement statement{.line = token.line};
      if (token.type == Token::Type::text) {
        statement.expressions.push_back(literal(token.value));
      } else if (token.spelling == "{{") {
        statement.expressions.push_back(expressions());
        expect("}}");
      } else if (at_any(ends)) {
        return statements;
      } else {
        tag(statement);
        expect("%}");
      }
      statements.push_back(std::move(statement));
    }
    if (ends.size() > 0) {
      expected(concat("'", *ends.begin(), "'"));
    }
    return statements;
  }

  /// Closes the current tag, adds a block to `statement`, and returns the name that ended it.
  std::string body(Statement& statement, std::initializer_list<std::string_view> ends,
                   bool in_loop) {
    expect("%}");
    const bool outer = std::exchange(in_loop_, in_loop);
    statement.blocks.push_back(block(ends));
    in_loop_ = outer;
    return take_name();
  }

  void tag(Statement& statement) {
    const std::string name = take_name();
    if (name == "if") {
      branch(statement);
    } else if (name == "for") {
      loop(statement);
    } else if (name == "set") {
      assignment(statement);
    } else if (name == "macro") {
      macro(statement);
    } else if (name == "generation") {
      statement.form = Statement::Form::scope;
      body(statement, {"endgeneration"}, false);
    } else if ((name == "break" || name == "continue") && in_loop_) {
      statement.form = name == "break" ? Statement::Form::stop : Statement::Form::skip;
    } else if (name.starts_with("end") || is_one_of(name, {"else", "elif", "break", "continue"})) {
      fail("the tag '", name, "' is out of place");
    } else {
      unsupported("the tag '", name, "'");
    }
  }

  void branch(Statement& statement) {
    statement.form = Statement::Form::branch;
    std::string next = "elif";
    while (next == "elif") {
      statement.expressions.push_back(expressions(false));
      next = body(statement, {"endif", "elif", "else"}, in_loop_);
    }
    if (next == "else") {
      body(statement, {"endif"}, in_loop_);
    }
  }

  void loop(Statement& statement) {
    statement.form = Statement::Form::loop;
    statement.expressions.push_back(targets());
    expect("in");
    statement.expressions.push_back(expressions(false));
    if (accept("if")) {
      statement.expressions.push_back(expression());
    }
    if (at("recursive")) {
      unsupported("a 'recursive' loop");
    }
    if (body(statement, {"endfor", "else"}, true) == "else") {
      body(statement, {"endfor"}, in_loop_);
    }
  }

  void assignment(Statement& statement) {
    Expression target = targets();
    if (target.form == Form::variable && accept(".")) {
      target = over(Form::attribute, take_name(), std::move(target));
    }
    statement.expressions.push_back(std::move(target));
    if (at("|")) {
      unsupported("a filter on the block of 'set'");
    }
    if (accept("=")) {
      statement.form = Statement::Form::set;
      statement.expressions.push_back(expressions());
    } else {
      statement.form = Statement::Form::capture;
      body(statement, {"endset"}, false);
    }
  }

  void macro(Statement& statement) {
    statement.form = Statement::Form::macro;
    statement.expressions.push_back({.form = Form::variable, .name = take_name()});
    expect("(");
    while (!accept(")")) {
      if (statement.expressions.size() > 1) {
        expect(",");
      }
      std::string name = take_name();
      statement.expressions.push_back(accept("=")
                                          ? over(Form::keyword, std::move(name), expression())
                                          : Expression{.form = Form::variable, .name = name});
    }
    body(statement, {"endmacro"}, false);
  }

  /// A name to assign to, or a tuple of them.
  Expression targets() {
    const Level level(nesting_, max_nesting);
    const auto one = [&] {
      if (!accept("(")) {
        return Expression{.form = Form::variable, .name = take_name()};
      }
      Expression inner = targets();
      expect(")");
      return inner;
    };
    Expression tuple = over(Form::tuple, "", one());
    while (accept(",")) {
      add(tuple, one());
    }
    return tuple.operands.size() == 1 ? std::move(tuple.operands[0]) : std::move(tuple);
  }

  bool in_loop_ = false;
};

}  // namespace lockstep::detail::jinja
