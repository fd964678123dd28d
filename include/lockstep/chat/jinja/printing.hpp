#pragma once

// Values as text, as Python's `str`, `repr` and `json.dumps` write them.

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "lockstep/chat/jinja/limits.hpp"
#include "lockstep/chat/jinja/value.hpp"

namespace lockstep::detail::jinja {

std::string real_text(double value);
void append_repr(std::string& out, std::string_view text);
void append_repr(std::string& out, const Value& value);

/// Appends what `{{ value }}` shows.
void append_text(std::string& out, const Value& value, Budget& budget);

std::string text_of(const Value& value, Budget& budget);

/// The options of `json.dumps`.
struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent = {};
  std::string comma = ", ";
  std::string colon = ": ";
};

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, Budget& budget) : style_(style), budget_(budget) {}

  std::string operator()(const Value& value);

 private:
  void write(const Value& value, std::size_t depth);
  void write_items(const Value& value, std::size_t depth);
  void start_line(std::size_t depth);
  void write_string(std::string_view text);

  const JsonStyle& style_;
  Budget& budget_;
  std::string out_;
};

}  // namespace lockstep::detail::jinja

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/jinja/printing.ipp"
#endif
