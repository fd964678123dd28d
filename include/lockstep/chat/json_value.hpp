#pragma once

// JSON as a template's values. Unlike `Json`, they keep the order of an object's keys, which shows
// in what a template prints.

#include <cstddef>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/value.hpp"
#include "lockstep/data/json.hpp"

namespace lockstep::detail {

/// Receives the events of nlohmann's parser.
class ValueBuilder {
 public:
  /// Throws an error that starts "is not valid JSON" or names a limit, to follow the text's name.
  static jinja::Value parse(std::string_view text, std::size_t most_values = max_json_values);

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(Value::boolean(value)); }
  bool number_integer(std::int64_t value) { return add(Value::integer(value)); }
  bool number_unsigned(std::uint64_t value);
  /// An integer too long for 64 bits keeps its digits, as a string.
  bool number_float(double value, const std::string& spelling);
  bool string(std::string& text) { return add(Value::string(std::move(text))); }
  bool key(std::string& text) { return string(text); }
  bool binary(Json::binary_t& /*bytes*/) { return null(); }
  bool start_object(std::size_t /*size*/) { return open(); }
  bool start_array(std::size_t /*size*/) { return open(); }
  bool end_object() { return add(Value::list(last_of_each_key(close()), jinja::Kind::dict)); }
  bool end_array() { return add(Value::list(close())); }

  [[noreturn]] bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                                const Json::exception& error);

 private:
  using Value = jinja::Value;

  explicit ValueBuilder(std::size_t most_values) : most_values_(most_values) {}

  bool add(Value value);
  bool open();
  jinja::Values close();

  /// As in Python, a repeated key keeps its first place and its last value.
  static jinja::Values last_of_each_key(const jinja::Values& entries);

  std::size_t most_values_;
  std::size_t values_ = 0;
  std::vector<jinja::Values> open_ = std::vector<jinja::Values>(1);
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/json_value.ipp"
#endif
