#pragma once

// The subset of Jinja that chat templates use. A template goes through lexer.hpp, parser.hpp and
// renderer.hpp. It gives the text that Jinja gives in transformers, or an error that says why not.

#include <ctime>
#include <string>
#include <string_view>

#include "lockstep/chat/jinja/parser.hpp"

namespace lockstep::detail::jinja {

/// Any number of threads may render one at once.
class Template {
 public:
  /// `name` is what errors call it.
  Template(std::string_view source, std::string name);

  /// `now` is the time that `strftime_now` tells, as `format_time` takes it.
  std::string render(const Named& variables, std::time_t now) const;

 private:
  std::string name_;
  Block block_;
};

}  // namespace lockstep::detail::jinja

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/jinja/template.ipp"
#endif
