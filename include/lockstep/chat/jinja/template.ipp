#pragma once

#include <cstddef>
#include <utility>

#include "lockstep/chat/jinja/renderer.hpp"
#include "lockstep/chat/jinja/template.hpp"
#include "lockstep/core/inline.hpp"

namespace lockstep::detail::jinja {

LOCKSTEP_INLINE Template::Template(std::string_view source, std::string name)
    : name_(std::move(name)) {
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

LOCKSTEP_INLINE std::string Template::render(const Named& variables, std::time_t now) const {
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

}  // namespace lockstep::detail::jinja
