#pragma once

// Parsing untrusted JSON within fixed limits. Needs the target lockstep::io.

#include <cstddef>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>

#if defined(LOCKSTEP_DETAIL_LINKS_CORE) && !defined(LOCKSTEP_DETAIL_LINKS_IO)
#error "lockstep::compiled_core has no definitions for io or records. Link lockstep::compiled."
#endif

namespace lockstep::detail {

using Json = nlohmann::json;

inline constexpr std::size_t max_json_bytes = 100'000'000;
inline constexpr std::size_t max_json_depth = 64;
inline constexpr std::size_t max_json_values = 4'000'000;

void check_json_size(std::size_t bytes, const std::string& source);

/// Tracks strings and nesting through JSON text, a byte at a time. It validates nothing: it only
/// finds the structure, for the checks and the splitting that come before the parser.
class JsonScanner {
 public:
  void advance(char next) {
    if (quoted_) {
      quoted_ = escaped_ || next != '"';
      escaped_ = !escaped_ && next == '\\';
    } else if (next == '"') {
      quoted_ = true;
    } else if (next == '[' || next == '{') {
      ++depth_;
    } else if ((next == ']' || next == '}') && depth_ > 0) {
      --depth_;
    }
  }

  bool quoted() const { return quoted_; }
  std::size_t depth() const { return depth_; }
  /// Whether a string, a list or an object has begun and not ended.
  bool is_open() const { return quoted_ || depth_ > 0; }

 private:
  std::size_t depth_ = 0;
  bool quoted_ = false;
  bool escaped_ = false;
};

/// Enforces the limits in one pass that allocates nothing. Returns the number of keys of the
/// outermost object, repeated ones included.
std::size_t check_json_limits(std::string_view text, const std::string& source);

/// `source` names the text in errors.
Json parse_json(std::string_view text, const std::string& source);

/// A value, shortened for an error message.
std::string brief(const Json& value);

/// The object in a file, in any encoding that `TextReader` takes.
Json read_json(const std::filesystem::path& path);

/// `object[key]`, or null if there is no such key or `object` is not an object.
const Json& member(const Json& object, const char* key);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/json.ipp"
#endif
