#pragma once

#include "lockstep/chat/jinja/parser.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail::jinja {

LOCKSTEP_INLINE Block Parser::parse(std::string_view source, std::size_t& line) {
  return Parser(Lexer::read(source, line), line).block({});
}

LOCKSTEP_INLINE Block Parser::block(std::initializer_list<std::string_view> ends) {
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

LOCKSTEP_INLINE std::string Parser::body(Statement& statement,
                                         std::initializer_list<std::string_view> ends,
                                         bool in_loop) {
  expect("%}");
  const bool outer = std::exchange(in_loop_, in_loop);
  statement.blocks.push_back(block(ends));
  in_loop_ = outer;
  return take_name();
}

LOCKSTEP_INLINE void Parser::tag(Statement& statement) {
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

LOCKSTEP_INLINE void Parser::branch(Statement& statement) {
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

LOCKSTEP_INLINE void Parser::loop(Statement& statement) {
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

LOCKSTEP_INLINE void Parser::assignment(Statement& statement) {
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

LOCKSTEP_INLINE void Parser::macro(Statement& statement) {
  statement.form = Statement::Form::macro;
  statement.expressions.push_back({.form = Form::variable, .name = take_name()});
  expect("(");
  while (!accept(")")) {
    if (statement.expressions.size() > 1) {
      expect(",");
    }
    std::string name = take_name();
    statement.expressions.push_back(accept("=") ? over(Form::keyword, std::move(name), expression())
                                                : Expression{.form = Form::variable, .name = name});
  }
  body(statement, {"endmacro"}, false);
}

LOCKSTEP_INLINE Expression Parser::targets() {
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

}  // namespace lockstep::detail::jinja
