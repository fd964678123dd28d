#pragma once

// The subset of Jinja that chat templates use. A template goes through lexer.hpp, parser.hpp and
// renderer.hpp. It gives the text that Jinja gives in transformers, or an error that says why not.

#include <cstddef>
#include <ctime>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/chat/jinja/parser.hpp"
#include "lockstep/chat/jinja/renderer.hpp"

namespace lockstep::detail::jinja {

/// Any number of threads may render one at once.
class Template {
 public:
  /// `name` is what errors call it.
  Template(std::string_view source, std::string name) : name_(std::move(name)) {
    if (source.size() > max_source_bytes) {
      fail(name_, " has ", source.size(), " bytes, past the limit of ", max_source_bytes);
    }
    if (valid_utf8_prefix(source) < source.size()) {
      fail(name_, " is not UTF-8 text");
    }
    std::size_t line = 1;
    try {
      block_ = Parser::parse(source, line);
    } catch (const Error& error) {
      fail(name_, ", line ", line, ": ", error.what());
    }
  }

  /// `now` is the time that `strftime_now` tells, as `format_time` takes it.
  std::string render(const Named& variables, std::time_t now) const {
    std::size_t input_bytes = 0;
    for (const auto& variable : variables) {
      input_bytes += variable.second.bytes();
    }
    Budget budget(input_bytes);
    std::size_t line = 1;
    try {
      return Renderer(budget, now, line).render(block_, variables);
    } catch (const Error& error) {
      fail(name_, ", line ", line, ": ", error.what());
    }
  }

 private:
  std::string name_;
  Block block_;
};

}  // namespace lockstep::detail::jinja
