#pragma once

// The environment variables of huggingface_hub that concern downloads.

#include <strings.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <initializer_list>
#include <string>

#include "lockstep/data/files.hpp"
#include "lockstep/io/hugging_face/hub_cache.hpp"

namespace lockstep::detail {

/// The first of these variables that is set and not empty.
inline std::string first_variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') {
      return value;
    }
  }
  return "";
}

inline bool is_switched_on(const std::string& value) {
  return std::ranges::any_of(
      std::initializer_list<const char*>{"1", "on", "yes", "true"},
      [&](const char* word) { return ::strcasecmp(value.c_str(), word) == 0; });
}

inline bool hub_is_offline() {
  return is_switched_on(first_variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
}

inline std::string hub_endpoint() {
  std::string endpoint = first_variable({"HF_ENDPOINT"});
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  return endpoint.empty() ? "https://huggingface.co" : endpoint;
}

/// The seconds for which a server may stall.
inline double hub_timeout() {
  const double seconds = std::strtod(first_variable({"HF_HUB_DOWNLOAD_TIMEOUT"}).c_str(), nullptr);
  return seconds > 0 ? std::min(seconds, 1e6) : 10;
}

/// Empty if there is none.
inline std::string hub_token() {
  if (is_switched_on(first_variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) {
    return "";
  }
  std::string source = "HF_TOKEN";
  std::string token = first_variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (const std::filesystem::path file = hub_token_file(); token.empty() && is_regular(file)) {
    source = file.string();
    token = read_head(open_regular(file), std::size_t{1} << 16U);
  }
  token.erase(0, token.starts_with("\xEF\xBB\xBF") ? 3 : 0);
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  if (!std::ranges::all_of(token, [](char letter) { return letter > ' ' && letter <= '~'; })) {
    fail("the token in ", source, " must be one word of ASCII");
  }
  return token;
}

}  // namespace lockstep::detail
