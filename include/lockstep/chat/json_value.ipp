#pragma once

#include <limits>
#include <unordered_map>

#include "lockstep/chat/json_value.hpp"
#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE jinja::Value ValueBuilder::parse(std::string_view text, std::size_t most_values) {
  if (text.find('\0') != std::string_view::npos) {  // The parser would take it for the end.
    fail("is not valid JSON: it has a byte 0x00");
  }
  ValueBuilder builder(most_values);
  Json::sax_parse(text.data(), text.data() + text.size(), &builder);
  return builder.open_.front().front();
}

LOCKSTEP_INLINE bool ValueBuilder::number_unsigned(std::uint64_t value) {
  return add(value <= std::numeric_limits<std::int64_t>::max()
                 ? Value::count(value)
                 : Value::string(std::to_string(value)));
}

LOCKSTEP_INLINE bool ValueBuilder::number_float(double value, const std::string& spelling) {
  return add(spelling.find_first_of(".eE") == std::string::npos ? Value::string(spelling)
                                                                : Value::real(value));
}

LOCKSTEP_INLINE bool ValueBuilder::parse_error(std::size_t /*offset*/, const std::string& /*token*/,
                                               const Json::exception& error) {
  const std::string_view cause = error.what();  // "[json.exception.<id>] <where>: <cause>"
  const std::size_t colon = cause.find(": ");
  fail("is not valid JSON: ", excerpt(cause.substr(colon == cause.npos ? 0 : colon + 2), 200));
}

LOCKSTEP_INLINE bool ValueBuilder::add(Value value) {
  if (++values_ > most_values_) {
    fail("has more than the limit of ", most_values_, " JSON values");
  }
  open_.back().push_back(std::move(value));
  return true;
}

LOCKSTEP_INLINE bool ValueBuilder::open() {
  if (open_.size() > max_json_depth) {
    fail("nests JSON deeper than the limit of ", max_json_depth, " levels");
  }
  open_.emplace_back();
  return true;
}

LOCKSTEP_INLINE jinja::Values ValueBuilder::close() {
  jinja::Values items = std::move(open_.back());
  open_.pop_back();
  return items;
}

LOCKSTEP_INLINE jinja::Values ValueBuilder::last_of_each_key(const jinja::Values& entries) {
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

}  // namespace lockstep::detail
