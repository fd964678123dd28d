// The only file that includes toml++.

#include <toml++/toml.h>

#include <algorithm>
#include <cstddef>
#include <map>
#include <optional>
#include <sstream>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/printing.hpp"
#include "lockstep/data/text_reader.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/cli/config_file.hpp"
#include "trainer/cli/flags.hpp"

namespace lockstep::trainer {
namespace {

constexpr std::size_t most_config_bytes = std::size_t{1} << 20U;
constexpr std::size_t most_key_dots = 1000;  // toml++ takes a stack frame for each part of a key.
constexpr std::string_view value_ends = ", \t\r#]}";

/// No fewer than the dots in the keys of `line`, or in the table's name if it is a header.
std::size_t key_dots(std::string_view line) {
  const std::size_t start = line.find_first_not_of(" \t");
  const bool header = start != std::string_view::npos && line[start] == '[';
  const std::string_view keys = header ? line : line.substr(0, line.rfind('=') + 1);
  return static_cast<std::size_t>(std::count(keys.begin(), keys.end(), '.'));
}

class ConfigFile {
 public:
  explicit ConfigFile(const Path& path) : name_(path.string()) {
    std::optional<std::string> text = read_text(path, most_config_bytes);
    if (!text) {
      refuse_call(name_, " is too long for a config file: the limit is ", most_config_bytes,
                  " bytes");
    }
    text_ = std::move(*text);
    std::istringstream stream(text_);
    std::size_t dots = 0;
    for (std::string line; std::getline(stream, line);) {
      lines_.push_back(line);
      dots += key_dots(line);
      if (dots > most_key_dots) {
        refuse_call(name_, " line ", lines_.size(), ": the keys have more than ", most_key_dots,
                    " dots, the limit");
      }
    }
  }

  /// The flags of each command's table, and under "" those at the top.
  std::map<std::string, Flags> tables() const {
    std::map<std::string, Flags> all;
    const toml::table top = parse();
    for (const auto& [key, node] : top) {
      const std::string name(key.str());
      if (!node.is_table()) {
        add(all[""], "", name, node);
      } else if (find_command(name) == nullptr) {
        refuse(node, "the table ", first_words(name),
               " is not named after a command, as [train] is");
      } else {
        for (const auto& [inner, value] : *node.as_table()) {
          add(all[name], name, std::string(inner.str()), value);
        }
      }
    }
    return all;
  }

 private:
  template <class... Parts>
  [[noreturn]] void refuse(const toml::node& node, const Parts&... parts) const {
    refuse_call(name_, " line ", node.source().begin.line, ": ", parts...);
  }

  toml::table parse() const {
    try {
      return toml::parse(text_);
    } catch (const toml::parse_error& error) {
      const bool is_repeat = error.description().find("redefine") != std::string_view::npos;
      refuse_call(
          name_, " line ", error.source().begin.line, ": ", error.description(),
          is_repeat ? "" : R"(. In TOML, text goes in straight quotes, as in memory = "5GB")");
    }
  }

  void add(Flags& flags, const std::string& table, std::string key, const toml::node& node) const {
    std::replace(key.begin(), key.end(), '_', '-');
    const Flag* flag = find_flag(key);
    if (flag == nullptr || key == "config") {
      refuse(node, first_words(key), " is not a flag that a config file can set");
    }
    if (!table.empty() && !flag->belongs_to(table)) {
      refuse(node, table, " has no flag --", key);
    }
    std::vector<std::string> texts;
    if (const toml::array* array = node.as_array()) {
      for (const toml::node& element : *array) {
        texts.push_back(text_of(key, element));
      }
    } else {
      texts.push_back(text_of(key, node));
    }
    if (!flag->value.many && texts.size() != 1) {
      refuse(node, key, " takes one value, but has ", texts.size());
    }
    try {
      read_settings({{key, texts}});
    } catch (const OptionError& error) {
      refuse(node, error.what());
    }
    if (!flags.emplace(key, texts).second) {
      refuse(node, key, " is set twice");
    }
  }

  /// A value as it would be typed on the command line.
  std::string text_of(const std::string& key, const toml::node& node) const {
    if (!node.is_value()) {
      refuse(node, key, " takes a string, a number, a boolean or one array of them");
    }
    if (const auto* text = node.as_string()) {
      if (text->get().find('\0') != std::string::npos) {
        refuse(node, key, " has a null character");
      }
      return text->get();
    }
    if (const auto* number = node.as_integer()) {
      return std::to_string(number->get());
    }
    // As it was written, since 1.10 or 2025-01-31 may be a folder's name. Columns count characters.
    const toml::source_position place = node.source().begin;
    const std::string& line = lines_.at(place.line - 1);
    std::size_t at = 0;
    for (std::size_t column = 1; column < place.column && at < line.size();) {
      column += (static_cast<unsigned char>(line[++at]) & 0xC0U) != 0x80U ? 1 : 0;
    }
    std::string text = line.substr(at, line.find_first_of(value_ends, at) - at);
    std::erase(text, '_');
    return text;
  }

  std::string name_;
  std::string text_;
  std::vector<std::string> lines_;
};

}  // namespace

Flags read_flags_file(const Path& path, const std::string& command) {
  std::map<std::string, Flags> tables = ConfigFile(path).tables();
  Flags flags = tables[command];
  if (command == "plan") {
    flags.merge(tables["train"]);
  }
  flags.merge(tables[""]);
  // One file may serve several commands, so each takes what concerns it.
  std::erase_if(flags,
                [&](const auto& entry) { return !find_flag(entry.first)->belongs_to(command); });
  return flags;
}

}  // namespace lockstep::trainer
