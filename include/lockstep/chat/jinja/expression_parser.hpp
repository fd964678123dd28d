#pragma once

// Parses expressions, with one function for each level of precedence from the loosest down.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/lexer.hpp"

namespace lockstep::detail::jinja {

struct Expression {
  /// Each with its operands.
  enum class Form : std::uint8_t {
    literal,
    variable,
    list,         ///< Its items.
    tuple,        ///< Its items.
    dict,         ///< Its keys and values in turn.
    attribute,    ///< The object. `value` is the attribute's name.
    item,         ///< The object and the key.
    slice,        ///< The object, start, stop and step.
    call,         ///< The function, then the arguments.
    filter,       ///< The value, then the arguments.
    test,         ///< The value, then the arguments.
    keyword,      ///< The value of an argument that has a name.
    negation,     ///< What follows `not`.
    sign,         ///< What follows a unary + or -.
    arithmetic,   ///< Left and right.
    logic,        ///< Left and right.
    comparison,   ///< Left, then a keyword for each sign and its right side: a < b <= c.
    conditional,  ///< The value, the condition and the other value.
  };
  Form form = Form::literal;
  std::string name = {};  ///< Or the operator.
  Value value = {};
  std::vector<Expression> operands = {};
  std::size_t height = 1;
};

class ExpressionParser {
 protected:
  using Form = Expression::Form;

  ExpressionParser(std::vector<Token> tokens, std::size_t& line)
      : tokens_(std::move(tokens)), line_(line) {}

  const Token& peek(std::size_t offset = 0) const {
    return tokens_[std::min(next_ + offset, tokens_.size() - 1)];
  }

  const Token& take() {
    const Token& token = peek();
    ++next_;
    line_ = token.line;
    return token;
  }

  /// Whether the next token is this sign or word.
  bool at(std::string_view spelling, std::size_t offset = 0) const {
    const Token& token = peek(offset);
    return (token.type == Token::Type::sign || token.type == Token::Type::name) &&
           token.spelling == spelling;
  }

  bool at_any(std::initializer_list<std::string_view> spellings) const {
    return std::any_of(spellings.begin(), spellings.end(),
                       [&](std::string_view spelling) { return at(spelling); });
  }

  bool accept(std::string_view spelling) {
    const bool found = at(spelling);
    if (found) {
      take();
    }
    return found;
  }

  [[noreturn]] void expected(std::string_view what) {
    fail("expected ", what, ", but found '", excerpt(take().spelling), "'");
  }

  void expect(std::string_view spelling) {
    if (!accept(spelling)) {
      expected(concat("'", spelling, "'"));
    }
  }

  std::string take_name() {
    if (peek().type != Token::Type::name) {
      expected("a name");
    }
    return take().spelling;
  }

  static Expression literal(Value value) { return {.value = std::move(value)}; }

  static void add(Expression& parent, Expression operand) {
    parent.height = std::max(parent.height, operand.height + 1);
    if (parent.height > max_depth) {
      fail("an expression nests deeper than the limit of ", max_depth, " levels");
    }
    parent.operands.push_back(std::move(operand));
  }

  static Expression over(Form form, std::string name, Expression operand) {
    Expression parent{.form = form, .name = std::move(name)};
    add(parent, std::move(operand));
    return parent;
  }

  /// An expression, or several with commas between them, which make a tuple.
  Expression expressions(bool with_conditional = true) {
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

  Expression expression() {
    const Level level(nesting_, max_nesting);
    Expression value = binary(0);
    while (accept("if")) {
      value = over(Form::conditional, "", std::move(value));
      add(value, binary(0));
      add(value, accept("else") ? expression() : literal(Value::undefined("else")));
    }
    return value;
  }

  /// Applies the filter whose name is next to `value`.
  Expression filter(Expression value) {
    value = over(Form::filter, take_name(), std::move(value));
    if (accept("(")) {
      arguments(value);
    }
    return value;
  }

  std::size_t nesting_ = 0;

 private:
  static constexpr std::size_t comparison_level = 2;
  static constexpr std::size_t unary_level = 6;

  bool at_operator(std::size_t level) const {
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

  Expression binary(std::size_t level) {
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

  Expression comparison() {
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

  Expression filtered() {
    Expression value = unary();
    while (at_any({"|", "is"})) {
      value = take().spelling == "|" ? filter(std::move(value)) : test(std::move(value));
    }
    if (at("**")) {
      unsupported("the operator '**'");
    }
    return value;
  }

  Expression test(Expression value) {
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

  Expression unary() {
    if (!at_any({"-", "+"})) {
      return postfix(primary());
    }
    const Level level(nesting_, max_nesting);
    std::string sign = take().spelling;
    return over(Form::sign, std::move(sign), unary());
  }

  Expression postfix(Expression value) {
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

  Expression subscript(Expression object) {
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

  /// Whether another item comes before `closing`, which is taken otherwise.
  bool more_items(std::string_view closing, bool first) {
    if (!first && !at(closing)) {
      expect(",");
    }
    return !accept(closing);
  }

  void arguments(Expression& call) {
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

  Expression primary() {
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

  std::vector<Token> tokens_;
  std::size_t& line_;
  std::size_t next_ = 0;
};

}  // namespace lockstep::detail::jinja
