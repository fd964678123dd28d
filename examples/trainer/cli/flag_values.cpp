#include "trainer/cli/flag_values.hpp"

#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <filesystem>
#include <sstream>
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

FlagValue host_names(std::vector<std::string>& member) {
  return {"A,B,...", "host names or IPv4 addresses with commas between them, as in localhost,attic",
          [&member](const std::string& text) {
            const auto is_name = [](const std::string& name) {
              return !name.empty() && name[0] != '-' &&
                     std::all_of(name.begin(), name.end(), [](unsigned char letter) {
                       return std::isalnum(letter) != 0 || letter == '.' || letter == '-' ||
                              letter == '_';
                     });
            };
            std::istringstream list(text + ',');
            for (std::string name; std::getline(list, name, ',');) {
              member.push_back(name);
            }
            return std::all_of(member.begin(), member.end(), is_name);
          },
          true};
}

FlagValue bandwidth(std::optional<std::size_t>& member) {
  return {"SIZE", "bytes or bits a second, such as 12MB or 100Mbit",
          [&member](const std::string& given) {
            std::string_view text = given;
            const auto take = [&](std::string_view suffix) {
              const bool found = text.ends_with(suffix);
              text.remove_suffix(found ? suffix.size() : 0);
              return found;
            };
            take("/s");
            const bool bits = take("bit") || take("bps");
            member = parse_size(text).value_or(0) / (bits ? 8 : 1);
            return *member > 0 && !text.ends_with('b');  // That may mean either.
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
