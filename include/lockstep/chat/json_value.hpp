#pragma once

// JSON as a template's values. Unlike `Json`, they keep the order of an object's keys, which shows
// in what a template prints.

#include <cstddef>
#include <cstdint>
#include <limits>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/value.hpp"
#include "lockstep/data/json.hpp"

namespace lockstep::detail {

/// Receives the events of nlohmann's parser.
class ValueBuilder {
 public:
  /// Throws an error that starts "is not valid JSON" or names a limit, to follow the text's name.
  static jinja::Value parse(std::string_view text, std::size_t most_values = max_json_values) {
    if (text.find('\0') != std::string_view::npos) {  // The parser would take it for the end.
      fail("is not valid JSON: it has a byte 0x00");
    }
    ValueBuilder builder(most_values);
    Json::sax_parse(text.data(), text.data() + text.size(), &builder);
    return builder.open_.front().front();
  }

  bool null() { return add(Value::none()); }
  bool boolean(bool value) { return add(Value::boolean(value)); }
  bool number_integer(std::int64_t value) { return add(Value::integer(value)); }
  bool number_unsigned(std::uint64_t value) {
    return add(value <= std::numeric_limits<std::int64_t>::max()
                   ? Value::count(value)
                   : Value::string(std::to_string(value)));
  }
  /// An integer too long for 64 bits keeps its digits, as a string.
  bool number_float(double value, const std::string& spelling) {
    return add(spelling.find_first_of(".eE") == std::string::npos ? Value::string(spelling)
                                                                  : Value::real(value));
  }
  bool string(std::string& text) { return add(Value::string(std::move(text))); }
  bool key(std::string& text) { return string(text); }
  bool binary(Json::binary_t& /*bytes*/) { return null(); }
  bool start_object(std::size_t /*size*/) { return open(); }
  bool start_array(std::size_t /*size*/) { return open(); }
  bool end_object() { return add(Value::list(last_of_each_key(close()), jinja::Kind::dict)); }
  bool end_array() { return add(Value::list(close())); }

  [[noreturn]] bool parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                                const Json::exception& error) {
    const std::string_view cause = error.what();  // "[json.exception.<id>] <where>: <cause>"
    const std::size_t colon = cause.find(": ");
    fail("is not valid JSON: ", excerpt(cause.substr(colon == cause.npos ? 0 : colon + 2), 200));
  }

 private:
  using Value = jinja::Value;

  explicit ValueBuilder(std::size_t most_values) : most_values_(most_values) {}

  bool add(Value value) {
    if (++values_ > most_values_) {
      fail("has more than the limit of ", most_values_, " JSON values");
    }
    open_.back().push_back(std::move(value));
    return true;
  }

  bool open() {
    if (open_.size() > max_json_depth) {
      fail("nests JSON deeper than the limit of ", max_json_depth, " levels");
    }
    open_.emplace_back();
    return true;
  }

  jinja::Values close() {
    jinja::Values items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  /// As in Python, a repeated key keeps its first place and its last value.
  static jinja::Values last_of_each_key(const jinja::Values& entries) {
    std::unordered_map<std::string_view, std::size_t> places;
    jinja::Values kept;
    kept.reserve(entries.size());
    for (std::size_t index = 0; index < entries.size(); index += 2) {
      const auto [place, fresh] = places.try_emplace(entries[index].text(), kept.size());
      if (fresh) {
        kept.insert(kept.end(), {entries[index], {}});
      }
      kept[place->second + 1] = entries[index + 1];
    }
    return kept;
  }

  std::size_t most_values_;
  std::size_t values_ = 0;
  std::vector<jinja::Values> open_ = std::vector<jinja::Values>(1);
};

}  // namespace lockstep::detail
