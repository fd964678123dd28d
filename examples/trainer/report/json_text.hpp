#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "trainer/report/text.hpp"

namespace lockstep::trainer {

/// One line that is always valid JSON and `printable`. A number that is not finite becomes null,
/// and a byte that is not UTF-8 U+FFFD.
inline std::string json_text(const nlohmann::ordered_json& value) {
  const auto escaped = [](unsigned code) {
    constexpr const char* digits = "0123456789abcdef";
    return std::string("\\u00") + digits[code / 16] + digits[code % 16];
  };
  constexpr auto replace = nlohmann::ordered_json::error_handler_t::replace;
  return without_controls(value.dump(-1, ' ', false, replace), escaped);
}

}  // namespace lockstep::trainer
