#pragma once

// Walks a parsed template once, and collects its text.

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/filters.hpp"
#include "lockstep/chat/jinja/functions.hpp"
#include "lockstep/chat/jinja/loop.hpp"
#include "lockstep/chat/jinja/parser.hpp"

namespace lockstep::detail::jinja {

class Renderer {
 public:
  /// `line` follows the renderer, so that the caller can say where an error is.
  Renderer(Budget& budget, std::time_t now, std::size_t& line)
      : budget_(budget), now_(now), line_(line) {}

  std::string render(const Block& block, const Named& variables) {
    Scope scope{nullptr, variables};
    return capture(block, scope);
  }

 private:
  using Form = Expression::Form;
  enum class Flow : std::uint8_t { onward, stop, skip };

  /// The template, a macro's call and each turn of a loop have one. An `if` does not.
  struct Scope {
    const Scope* outer = nullptr;
    Named variables = {};
  };

  struct Macro {
    const Statement* definition;
    const Scope* scope;
  };

  std::string capture(const Block& block, Scope& scope) {
    std::string outer = std::exchange(out_, {});
    run(block, scope);
    return std::exchange(out_, std::move(outer));
  }

  Flow run(const Block& block, Scope& scope) {
    const Level level(depth_, max_depth);
    for (const Statement& statement : block) {
      budget_.step();
      line_ = statement.line;
      if (const Flow flow = run(statement, scope); flow != Flow::onward) {
        return flow;
      }
    }
    return Flow::onward;
  }

  Flow run(const Statement& statement, Scope& scope) {
    const std::vector<Expression>& parts = statement.expressions;
    Scope inner{&scope};
    switch (statement.form) {
      case Statement::Form::print: {
        const Value value = evaluate(parts[0], scope);
        append_text(out_, value, budget_);
        break;
      }
      case Statement::Form::branch:
        for (std::size_t index = 0; index < statement.blocks.size(); ++index) {
          if (index == parts.size() || evaluate(parts[index], scope).truthy()) {
            return run(statement.blocks[index], scope);
          }
        }
        break;
      case Statement::Form::loop:
        return run_loop(statement, scope);
      case Statement::Form::set:
        assign(parts[0], evaluate(parts[1], scope), scope);
        break;
      case Statement::Form::capture:
        assign(parts[0], Value::string(capture(statement.blocks[0], inner)), scope);
        break;
      case Statement::Form::macro:
        macros_.push_back({&statement, &scope});
        assign(parts[0], Value::handle(Kind::macro, macros_.size() - 1), scope);
        break;
      case Statement::Form::scope:
        return run(statement.blocks[0], inner);
      case Statement::Form::stop:
        return Flow::stop;
      case Statement::Form::skip:
        return Flow::skip;
    }
    return Flow::onward;
  }

  Flow run_loop(const Statement& statement, Scope& scope) {
    const std::vector<Expression>& parts = statement.expressions;
    Loop loop(elements_of(evaluate(parts[1], scope), budget_), [&](const Value& element) {
      budget_.step();
      if (parts.size() < 3) {
        return true;
      }
      Scope trial{&scope};
      assign(parts[0], element, trial);
      return evaluate(parts[2], trial).truthy();
    });
    loops_.push_back(&loop);
    bool finished_once = false;  // Jinja runs `else` unless some turn has reached its end.
    for (Flow flow = Flow::onward; flow != Flow::stop && loop.advance();) {
      Scope turn{&scope, {{"loop", Value::handle(Kind::loop, loops_.size() - 1)}}};
      assign(parts[0], loop.current(), turn);
      flow = run(statement.blocks[0], turn);
      finished_once = finished_once || flow == Flow::onward;
    }
    loops_.pop_back();
    Scope inner{&scope};
    return finished_once || statement.blocks.size() < 2 ? Flow::onward
                                                        : run(statement.blocks[1], inner);
  }

  const Value* find(const Named& values, std::string_view name) {
    budget_.spend(values.size(), 1 + name.size() / 16);
    return find_named(values, name);
  }

  void set(Named& values, std::string_view name, const Value& value) {
    budget_.spend(values.size() + sizeof(Value));
    for (auto& [key, held] : values) {
      if (key == name) {
        held = value;
        return;
      }
    }
    values.emplace_back(name, value);
  }

  void assign(const Expression& target, const Value& value, Scope& scope) {
    if (target.form == Form::variable) {
      set(scope.variables, target.name, value);
    } else if (target.form == Form::attribute) {
      const Value holder = evaluate(target.operands[0], scope);
      if (!holder.is(Kind::name_space)) {
        fail("only a namespace's attributes can be set, not those of ", holder.described());
      }
      value.require_storable();
      set(namespaces_[holder.handle()], target.name, value);
    } else {
      const Values elements = elements_of(value, budget_);
      if (elements.size() != target.operands.size()) {
        fail("cannot unpack ", elements.size(), " values into ", target.operands.size(), " names");
      }
      for (std::size_t index = 0; index < elements.size(); ++index) {
        assign(target.operands[index], elements[index], scope);
      }
    }
  }

  Value look_up(const std::string& name, const Scope& scope) {
    for (const Scope* around = &scope; around != nullptr; around = around->outer) {
      if (const Value* value = find(around->variables, name)) {
        return *value;
      }
    }
    if (is_one_of(name, {"varargs", "kwargs", "caller", "self"})) {
      unsupported("the variable '", name, "'");
    }
    return Value::string(name, is_global_function(name) ? Kind::function : Kind::undefined);
  }

  Value member(const Value& object, const Value& key, bool dotted) {
    if (object.is(Kind::loop)) {
      return loops_[object.handle()]->attribute(key.text());
    }
    const Value* held =
        object.is(Kind::name_space) ? find(namespaces_[object.handle()], key.text()) : nullptr;
    return held != nullptr ? *held : member_of(object, key, dotted, budget_);
  }

  Value evaluate(const Expression& node, const Scope& scope) {
    const Level level(depth_, max_depth);
    budget_.step();
    const auto operand = [&](std::size_t index) { return evaluate(node.operands[index], scope); };
    switch (node.form) {
      case Form::literal:
        return node.value;
      case Form::variable:
        return look_up(node.name, scope);
      case Form::list:
      case Form::tuple:
      case Form::dict:
        return collect(node, scope);
      case Form::call:
        return call(node, scope);
      default:
        break;
    }
    Value first = operand(node.form == Form::conditional ? 1 : 0);
    switch (node.form) {
      case Form::attribute:
        return member(first, node.value, true);
      case Form::item:
        return member(first, operand(1), false);
      case Form::slice: {
        const Values bounds = arguments(node, "", scope).positional;
        return slice(first, bounds[0], bounds[1], bounds[2], budget_);
      }
      case Form::filter:
        return apply_filter(first, arguments(node, node.name, scope), budget_);
      case Form::test:
        return Value::boolean(apply_test(first, arguments(node, node.name, scope), budget_));
      case Form::negation:
        return Value::boolean(!first.truthy());
      case Form::sign:
        return first.is_number()
                   ? number_arithmetic("*", Value::integer(node.name == "-" ? -1 : 1), first)
                   : arithmetic(node.name, Value::integer(0), first, budget_);
      case Form::arithmetic:
        return arithmetic(node.name, first, operand(1), budget_);
      case Form::logic:
        return first.truthy() == (node.name == "or") ? first : operand(1);
      case Form::comparison:
        for (std::size_t index = 1; index < node.operands.size(); ++index) {
          const Value left = std::exchange(first, operand(index));
          if (!compare(node.operands[index].name, left, first, budget_)) {
            return Value::boolean(false);
          }
        }
        return Value::boolean(true);
      case Form::conditional:
        return operand(first.truthy() ? 0 : 2);
      default:
        return first;
    }
  }

  Value collect(const Expression& node, const Scope& scope) {
    budget_.spend(sizeof(Value), node.operands.size() + 3);
    Values items;
    for (std::size_t index = 0; index < node.operands.size(); ++index) {
      const Value item = evaluate(node.operands[index], scope);
      if (node.form == Form::dict) {
        set_entry(items, item, evaluate(node.operands[++index], scope), budget_);
      } else {
        items.push_back(item);
      }
    }
    const Kind sequence = node.form == Form::list ? Kind::list : Kind::tuple;
    return Value::list(std::move(items), node.form == Form::dict ? Kind::dict : sequence);
  }

  /// Evaluates the operands after the first.
  Call arguments(const Expression& node, std::string_view name, const Scope& scope) {
    Call made{name};
    for (std::size_t index = 1; index < node.operands.size(); ++index) {
      const Expression& argument = node.operands[index];
      if (argument.form == Form::keyword) {
        set(made.keywords, argument.name, evaluate(argument, scope));
      } else {
        made.positional.push_back(evaluate(argument, scope));
      }
    }
    return made;
  }

  Value call(const Expression& node, const Scope& scope) {
    const Expression& callee = node.operands[0];
    if (callee.form == Form::attribute) {
      const Value self = evaluate(callee.operands[0], scope);
      return call_method(self, arguments(node, callee.name, scope), budget_);
    }
    const Value function = evaluate(callee, scope);
    Call made = arguments(node, function.text(), scope);
    if (function.is(Kind::macro)) {
      return call_macro(macros_[function.handle()], made);
    }
    if (!function.is(Kind::function)) {
      unsupported("calling ", function.described());
    }
    if (made.name != "namespace" || !made.positional.empty()) {
      return call_function(made, now_, budget_);
    }
    for (const auto& keyword : made.keywords) {
      keyword.second.require_storable();
    }
    namespaces_.push_back(std::move(made.keywords));
    return Value::handle(Kind::name_space, namespaces_.size() - 1);
  }

  Value call_macro(Macro macro, const Call& made) {
    const std::vector<Expression>& parts = macro.definition->expressions;
    Scope scope{macro.scope};
    std::size_t used = 0;
    for (std::size_t index = 0; index + 1 < parts.size(); ++index) {
      const Expression& parameter = parts[index + 1];
      const Value* given = index < made.positional.size() ? &made.positional[index]
                                                          : find(made.keywords, parameter.name);
      used += given != nullptr ? 1 : 0;
      set(scope.variables, parameter.name,
          given != nullptr                  ? *given
          : parameter.form == Form::keyword ? evaluate(parameter, scope)
                                            : Value::undefined(parameter.name));
    }
    if (used != made.positional.size() + made.keywords.size()) {
      fail("the macro '", parts[0].name, "' is given arguments that it does not take");
    }
    const std::size_t line = line_;
    Value text = Value::string(capture(macro.definition->blocks[0], scope));
    line_ = line;
    return text;
  }

  Budget& budget_;
  std::time_t now_;
  std::size_t& line_;
  std::size_t depth_ = 0;
  std::string out_;
  std::vector<Named> namespaces_;
  std::vector<Macro> macros_;
  std::vector<Loop*> loops_;
};

}  // namespace lockstep::detail::jinja
