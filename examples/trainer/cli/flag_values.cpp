#include "trainer/cli/flag_values.hpp"

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <system_error>
#include <utility>

namespace lockstep::trainer::values {

FlagValue word(const std::vector<std::string>& words,
               const std::function<void(std::size_t)>& store) {
  std::string bars = words.front();
  std::string sentence = bars;
  for (std::size_t index = 1; index < words.size(); ++index) {
    bars += "|" + words[index];
    sentence += (index + 1 == words.size() ? " or " : ", ") + words[index];
  }
  return {bars, sentence, [=](const std::string& text) {
            const auto found = std::find(words.begin(), words.end(), text);
            if (found != words.end()) {
              store(static_cast<std::size_t>(found - words.begin()));
            }
            return found != words.end();
          }};
}

FlagValue any_text(std::string& member) {
  return {"TEXT", "text", [=, &member](const std::string& text) {
            member = text;
            return true;
          }};
}

std::string with_home(const std::string& text) {
  const char* const home = std::getenv("HOME");
  std::error_code ignored;
  return text.starts_with("~/") && home != nullptr && !std::filesystem::exists("~", ignored)
             ? home + text.substr(1)
             : text;
}

}  // namespace lockstep::trainer::values
