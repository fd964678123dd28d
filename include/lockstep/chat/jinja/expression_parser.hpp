#pragma once

// Parses expressions, with one function for each level of precedence from the loosest down.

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

  const Token& peek(std::size_t offset = 0) const;
  const Token& take();

  /// Whether the next token is this sign or word.
  bool at(std::string_view spelling, std::size_t offset = 0) const;

  bool at_any(std::initializer_list<std::string_view> spellings) const;
  bool accept(std::string_view spelling);
  [[noreturn]] void expected(std::string_view what);
  void expect(std::string_view spelling);
  std::string take_name();

  static Expression literal(Value value) { return {.value = std::move(value)}; }

  static void add(Expression& parent, Expression operand);
  static Expression over(Form form, std::string name, Expression operand);

  /// An expression, or several with commas between them, which make a tuple.
  Expression expressions(bool with_conditional = true);

  Expression expression();

  /// Applies the filter whose name is next to `value`.
  Expression filter(Expression value);

  std::size_t nesting_ = 0;

 private:
  static constexpr std::size_t comparison_level = 2;
  static constexpr std::size_t unary_level = 6;

  bool at_operator(std::size_t level) const;
  Expression binary(std::size_t level);
  Expression comparison();
  Expression filtered();
  Expression test(Expression value);
  Expression unary();
  Expression postfix(Expression value);
  Expression subscript(Expression object);

  /// Whether another item comes before `closing`, which is taken otherwise.
  bool more_items(std::string_view closing, bool first);

  void arguments(Expression& call);
  Expression primary();

  std::vector<Token> tokens_;
  std::size_t& line_;
  std::size_t next_ = 0;
};

}  // namespace lockstep::detail::jinja

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/jinja/expression_parser.ipp"
#endif
