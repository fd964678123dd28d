#pragma once

#include <cstddef>
#include <nlohmann/json.hpp>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/settings.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::string replace_all(std::string_view text, std::string_view from,
                                        std::string_view to) {
  std::string result;
  for (std::size_t found = text.find(from); found != text.npos; found = text.find(from)) {
    result.append(text.substr(0, found)).append(to);
    text.remove_prefix(found + from.size());
  }
  return result.append(text);
}

LOCKSTEP_INLINE bool json_flag(const Json& object, const char* key, bool fallback,
                               const std::string& source) {
  const Json& value = member(object, key);
  if (!value.is_null() && !value.is_boolean()) {
    fail(source, ": ", key, " must be true or false, but is ", brief(value));
  }
  return value.is_null() ? fallback : value.get<bool>();
}

LOCKSTEP_INLINE void refuse_setting(const std::string& source, std::string_view setting,
                                    const Json& value) {
  const Json& type = member(value, "type");
  fail(source, ": ", setting, " ", brief(type.is_string() ? type : value),
       " is not supported. Lockstep reads BPE tokenizers, such as those of GPT-2, Llama, Qwen and "
       "Gemma, and BERT's WordPiece.");
}

LOCKSTEP_INLINE Json steps_of(const Json& part, const char* key, const std::string& source) {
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
