#pragma once

// Helpers for reading the sections of tokenizer.json.

#include <cstddef>
#include <string>
#include <string_view>

#include "lockstep/core/error.hpp"
#include "lockstep/data/json.hpp"

namespace lockstep::detail {

/// U+2581, which stands for a space in vocabularies that come from SentencePiece.
inline constexpr const char* space_mark = "\xE2\x96\x81";

inline std::string replace_all(std::string_view text, std::string_view from, std::string_view to) {
  std::string result;
  for (std::size_t found = text.find(from); found != text.npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

/// `object[key]` of a tokenizer's settings, which must be true, false or absent.
inline bool json_flag(const Json& object, const char* key, bool fallback,
                      const std::string& source) {
  const Json& value = member(object, key);
  if (!value.is_null() && !value.is_boolean()) {
    fail(source, ": ", key, " must be true or false, but is ", brief(value));
  }
  return value.is_null() ? fallback : value.get<bool>();
}

[[noreturn]] inline void refuse_setting(const std::string& source, std::string_view setting,
                                        const Json& value) {
  const Json& type = member(value, "type");
  fail(source, ": ", setting, " ", brief(type.is_string() ? type : value),
       " is not supported. Lockstep reads BPE tokenizers, such as those of GPT-2, Llama, Qwen and "
       "Gemma.");
}

/// The steps of one section, such as the normalizer: none for null, the list `key` for a Sequence,
/// and otherwise the section itself.
inline Json steps_of(const Json& part, const char* key, const std::string& source) {
  constexpr std::size_t max_steps = 4;
  if (member(part, "type") != "Sequence") {
    return part.is_null() ? Json::array() : Json::array({part});
  }
  const Json& steps = member(part, key);
  if (!steps.is_array() || steps.size() > max_steps) {
    refuse_setting(source, key, steps);
  }
  return steps;
}

}  // namespace lockstep::detail
