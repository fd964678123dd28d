#pragma once

#include <algorithm>

#include "lockstep/chat/jinja/expression_parser.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail::jinja {

LOCKSTEP_INLINE const Token& ExpressionParser::peek(std::size_t offset) const {
  return tokens_[std::min(next_ + offset, tokens_.size() - 1)];
}

LOCKSTEP_INLINE const Token& ExpressionParser::take() {
  const Token& token = peek();
  ++next_;
  line_ = token.line;
  return token;
}

LOCKSTEP_INLINE bool ExpressionParser::at(std::string_view spelling, std::size_t offset) const {
  const Token& token = peek(offset);
  return (token.type == Token::Type::sign || token.type == Token::Type::name) &&
         token.spelling == spelling;
}

LOCKSTEP_INLINE bool ExpressionParser::at_any(
    std::initializer_list<std::string_view> spellings) const {
  return std::any_of(spellings.begin(), spellings.end(),
                     [&](std::string_view spelling) { return at(spelling); });
}

LOCKSTEP_INLINE bool ExpressionParser::accept(std::string_view spelling) {
  const bool found = at(spelling);
  if (found) {
    take();
  }
  return found;
}

LOCKSTEP_INLINE void ExpressionParser::expected(std::string_view what) {
  fail("expected ", what, ", but found '", excerpt(take().spelling), "'");
}

LOCKSTEP_INLINE void ExpressionParser::expect(std::string_view spelling) {
  if (!accept(spelling)) {
    expected(concat("'", spelling, "'"));
  }
}

LOCKSTEP_INLINE std::string ExpressionParser::take_name() {
  if (peek().type != Token::Type::name) {
    expected("a name");
  }
  return take().spelling;
}

LOCKSTEP_INLINE void ExpressionParser::add(Expression& parent, Expression operand) {
  parent.height = std::max(parent.height, operand.height + 1);
  if (parent.height > max_depth) {
    fail("an expression nests deeper than the limit of ", max_depth, " levels");
  }
  parent.operands.push_back(std::move(operand));
}

LOCKSTEP_INLINE Expression ExpressionParser::over(Form form, std::string name, Expression operand) {
  Expression parent{.form = form, .name = std::move(name)};
  add(parent, std::move(operand));
  return parent;
}

LOCKSTEP_INLINE Expression ExpressionParser::expressions(bool with_conditional) {
  const auto one = [&] { return with_conditional ? expression() : binary(0); };
  Expression first = one();
  if (!at(",")) {
    return first;
  }
  Expression tuple = over(Form::tuple, "", std::move(first));
  while (accept(",") && !at_any({")", "}}", "%}"})) {
    add(tuple, one());
  }
  return tuple;
}

LOCKSTEP_INLINE Expression ExpressionParser::expression() {
  const Level level(nesting_, max_nesting);
  Expression value = binary(0);
  while (accept("if")) {
    value = over(Form::conditional, "", std::move(value));
    add(value, binary(0));
    add(value, accept("else") ? expression() : literal(Value::undefined("else")));
  }
  return value;
}

LOCKSTEP_INLINE Expression ExpressionParser::filter(Expression value) {
  value = over(Form::filter, take_name(), std::move(value));
  if (accept("(")) {
    arguments(value);
  }
  return value;
}

LOCKSTEP_INLINE bool ExpressionParser::at_operator(std::size_t level) const {
  switch (level) {
    case 0:
      return at("or");
    case 1:
      return at("and");
    case 3:
      return at_any({"+", "-"});
    case 4:
      return at("~");
    default:
      return at_any({"*", "/", "//", "%"});
  }
}

LOCKSTEP_INLINE Expression ExpressionParser::binary(std::size_t level) {
  if (level == comparison_level || level == unary_level) {
    return level == unary_level ? filtered() : comparison();
  }
  Expression value = binary(level + 1);
  while (at_operator(level)) {
    value = over(level < comparison_level ? Form::logic : Form::arithmetic, take().spelling,
                 std::move(value));
    add(value, binary(level + 1));
  }
  return value;
}

LOCKSTEP_INLINE Expression ExpressionParser::comparison() {
  if (accept("not")) {
    const Level level(nesting_, max_nesting);
    return over(Form::negation, "", comparison());
  }
  Expression chain = over(Form::comparison, "", binary(comparison_level + 1));
  while (at_any({"==", "!=", "<", "<=", ">", ">=", "in"}) || (at("not") && at("in", 1))) {
    std::string sign = accept("not") ? "not " : "";
    sign += take().spelling;
    add(chain, over(Form::keyword, std::move(sign), binary(comparison_level + 1)));
  }
  return chain.operands.size() == 1 ? std::move(chain.operands[0]) : std::move(chain);
}

LOCKSTEP_INLINE Expression ExpressionParser::filtered() {
  Expression value = unary();
  while (at_any({"|", "is"})) {
    value = take().spelling == "|" ? filter(std::move(value)) : test(std::move(value));
  }
  if (at("**")) {
    unsupported("the operator '**'");
  }
  return value;
}

LOCKSTEP_INLINE Expression ExpressionParser::test(Expression value) {
  const bool negated = accept("not");
  value = over(Form::test, take_name(), std::move(value));
  if (accept("(")) {
    arguments(value);
  } else if (peek().type == Token::Type::literal || at_any({"[", "{"}) ||
             (peek().type == Token::Type::name && !at_any({"else", "or", "and"}))) {
    add(value, postfix(primary()));
  }
  return negated ? over(Form::negation, "", std::move(value)) : std::move(value);
}

LOCKSTEP_INLINE Expression ExpressionParser::unary() {
  if (!at_any({"-", "+"})) {
    return postfix(primary());
  }
  const Level level(nesting_, max_nesting);
  std::string sign = take().spelling;
  return over(Form::sign, std::move(sign), unary());
}

LOCKSTEP_INLINE Expression ExpressionParser::postfix(Expression value) {
  while (at_any({".", "[", "("})) {
    if (accept("(")) {
      value = over(Form::call, "", std::move(value));
      arguments(value);
    } else if (accept("[")) {
      value = subscript(std::move(value));
    } else if (take(); peek().value.is(Kind::integer)) {
      value = over(Form::item, "", std::move(value));
      add(value, literal(take().value));
    } else {
      value = over(Form::attribute, take_name(), std::move(value));
      value.value = Value::string(value.name);
    }
  }
  return value;
}

LOCKSTEP_INLINE Expression ExpressionParser::subscript(Expression object) {
  const auto bound = [&] { return at_any({":", "]"}) ? literal(Value::none()) : expression(); };
  Expression value = over(Form::item, "", std::move(object));
  add(value, at("]") ? expression() : bound());
  if (accept(":")) {
    value.form = Form::slice;
    add(value, bound());
    add(value, accept(":") ? bound() : literal(Value::none()));
  }
  expect("]");
  return value;
}

LOCKSTEP_INLINE bool ExpressionParser::more_items(std::string_view closing, bool first) {
  if (!first && !at(closing)) {
    expect(",");
  }
  return !accept(closing);
}

LOCKSTEP_INLINE void ExpressionParser::arguments(Expression& call) {
  for (bool first = true; more_items(")", first); first = false) {
    if (at_any({"*", "**"})) {
      unsupported("unpacking arguments with '", peek().spelling, "'");
    }
    if (at("=", 1)) {
      std::string name = take_name();
      take();
      add(call, over(Form::keyword, std::move(name), expression()));
    } else {
      add(call, expression());
    }
  }
}

LOCKSTEP_INLINE Expression ExpressionParser::primary() {
  if (peek().type == Token::Type::literal) {
    if (!peek().value.is_text()) {
      return literal(take().value);
    }
    std::string text;
    while (peek().type == Token::Type::literal && peek().value.is_text()) {
      text += take().value.text();
    }
    return literal(Value::string(std::move(text)));
  }
  if (at_any({"true", "True", "false", "False", "none", "None"})) {
    const std::string word = ascii_lower(take().spelling);
    return literal(word == "none" ? Value::none() : Value::boolean(word == "true"));
  }
  if (peek().type == Token::Type::name) {
    return {.form = Form::variable, .name = take().spelling};
  }
  if (accept("(")) {
    Expression inner = at(")") ? Expression{.form = Form::tuple} : expressions();
    expect(")");
    return inner;
  }
  if (!at_any({"[", "{"})) {
    expected("a value");
  }
  const bool dict = take().spelling == "{";
  Expression items{.form = dict ? Form::dict : Form::list};
  while (more_items(dict ? "}" : "]", items.operands.empty())) {
    add(items, expression());
    if (dict) {
      expect(":");
      add(items, expression());
    }
  }
  return items;
}

}  // namespace lockstep::detail::jinja
