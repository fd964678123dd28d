#pragma once

#include <nlohmann/json.hpp>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE void check_json_size(std::size_t bytes, const std::string& source) {
  if (bytes > max_json_bytes) {
    fail(source, " has ", bytes, " bytes of JSON, past the limit of ", max_json_bytes);
  }
}

LOCKSTEP_INLINE std::size_t check_json_limits(std::string_view text, const std::string& source) {
  check_json_size(text.size(), source);
  JsonScanner scanner;
  std::size_t values = 0;
  std::size_t outer_keys = 0;
  for (std::size_t index = 0; index < text.size(); ++index) {
    const char next = text[index];
    if (next == '\0') {  // The parser would take it for the end, and ignore what follows.
      fail(source, " is not valid JSON: byte 0x00 at offset ", index);
    }
    scanner.advance(next);
    if (scanner.quoted()) {
      continue;
    }
    if (scanner.depth() > max_json_depth) {
      fail(source, " nests JSON deeper than the limit of ", max_json_depth, " levels");
    }
    values += next == '[' || next == '{' || next == ',' ? 1 : 0;
    outer_keys += next == ':' && scanner.depth() == 1 ? 1 : 0;
  }
  if (values > max_json_values) {
    fail(source, " has ", values, " JSON values, past the limit of ", max_json_values);
  }
  return outer_keys;
}

LOCKSTEP_INLINE Json parse_json(std::string_view text, const std::string& source) {
  check_json_limits(text, source);
  try {
    return Json::parse(text.data(), text.data() + text.size());
  } catch (const Json::exception& error) {
    std::string cause = error.what();  // "[json.exception.<id>] <cause>"
    constexpr std::string_view first_line = "line 1, ";
    if (const std::size_t at = cause.find(first_line);
        at != std::string::npos && text.find('\n') == std::string_view::npos) {
      cause.erase(at, first_line.size());  // `source` may itself be some other line of a file.
    }
    fail(source, " is not valid JSON: ", excerpt(cause.substr(cause.find(' ') + 1), 240));
  }
}

LOCKSTEP_INLINE std::string brief(const Json& value) {
  return excerpt(value.dump(-1, ' ', false, Json::error_handler_t::replace));
}

LOCKSTEP_INLINE Json read_json(const std::filesystem::path& path) {
  File file = open_regular(path);
  check_json_size(file.size(), path.string());
  const std::string text = TextReader(std::move(file)).read_rest();
  if (text.empty()) {
    fail(path.string(), " is empty, but must hold a JSON object");
  }
  Json json = parse_json(text, path.string());
  if (!json.is_object()) {
    fail(path.string(), " must hold a JSON object, but holds ", brief(json));
  }
  return json;
}

LOCKSTEP_INLINE const Json& member(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

}  // namespace lockstep::detail
