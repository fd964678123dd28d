// Reads the part of TOML that flags need: strings, numbers, booleans, arrays of them, and tables
// one deep. CLI11's own reader is not used, since it cuts strings at a # and knows no line numbers.

#include "trainer/cli/config_file.hpp"

#include <algorithm>
#include <charconv>
#include <string_view>
#include <utility>

#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/utf8.hpp"
#include "trainer/cli/commands.hpp"
#include "trainer/cli/flags.hpp"

namespace lockstep::trainer {
namespace {

constexpr std::size_t most_config_bytes = std::size_t{1} << 20U;

class TomlScanner {
 public:
  explicit TomlScanner(const Path& path) : name_(path.string()) {
    detail::TextReader reader(detail::File(name_, O_RDONLY));
    while (reader.append_to(text_)) {
      if (text_.size() > most_config_bytes) {
        refuse_call(name_, " is too long for a config file: the limit is ", most_config_bytes,
                    " bytes");
      }
    }
  }

  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... parts) const {
    const std::string_view before = std::string_view(text_).substr(0, at_);
    refuse_call(name_, " line ", std::count(before.begin(), before.end(), '\n') + 1, ": ",
                parts...);
  }

  /// Passes over blank lines and comments, and returns whether anything follows.
  bool more() {
    for (skip_blanks(); take("\n") || take("\r"); skip_blanks()) {
    }
    return at_ < text_.size();
  }

  bool accept(std::string_view mark) {
    skip_blanks();
    return take(mark);
  }

  void end_line() {
    skip_blanks();
    if (!rest().empty() && rest()[0] != '\n' && rest()[0] != '\r') {
      refuse("the line should end before ", excerpt(rest().substr(0, rest().find('\n'))),
             ". Put text in quotes, and several values in [brackets]");
    }
  }

  std::string key() {
    std::string name = word("= \t\r\n#]");
    std::replace(name.begin(), name.end(), '_', '-');
    return name;
  }

  std::vector<std::string> values() {
    if (!accept("[")) {
      return {scalar()};
    }
    std::vector<std::string> all;
    while (more() && !rest().starts_with(']')) {
      all.push_back(scalar());
      if (!more() || !accept(",")) {
        break;
      }
    }
    if (!accept("]")) {
      refuse("expected a comma or the ] that ends the array");
    }
    return all;
  }

 private:
  std::string_view rest() const { return std::string_view(text_).substr(at_); }

  bool take(std::string_view mark) {
    const bool found = rest().starts_with(mark);
    at_ += found ? mark.size() : 0;
    return found;
  }

  std::string take_until(std::string_view ends) {
    const std::string_view taken = rest().substr(0, rest().find_first_of(ends));
    at_ += taken.size();
    return std::string(taken);
  }

  void skip_blanks() {
    while (take(" ") || take("\t") || take("\u00a0")) {  // Text from the web has the last.
    }
    if (take("#")) {
      take_until("\r\n");
    }
  }

  std::string scalar() {
    skip_blanks();
    const bool number = rest().find_first_of("0123456789+-") == 0;
    std::string text = word(", \t\r\n#]");
    if (number && text.find_first_not_of("0123456789+-._eE") == std::string::npos) {
      std::erase(text, '_');
    }
    return text;
  }

  /// A string in any of TOML's quotes, or else all up to one of `ends`.
  std::string word(std::string_view ends) {
    skip_blanks();
    for (const std::string_view quote : {R"(""")", "'''", "\"", "'"}) {
      if (take(quote)) {
        return quoted(quote);
      }
    }
    std::string text = take_until(ends);
    if (text.empty()) {
      refuse("a name or a value is missing");
    }
    if (text.starts_with("\u201c") || text.starts_with("\u2018")) {
      refuse(excerpt(text), " has curly quotes. Use straight ones");
    }
    return text;
  }

  std::string quoted(std::string_view quote) {
    const bool many_lines = quote.size() > 1;
    if (many_lines) {
      take("\n");
    }
    std::string text;
    while (!take(quote)) {
      if (rest().empty() || (rest()[0] == '\n' && !many_lines)) {
        refuse("the string has no closing ", quote);
      }
      if (quote[0] == '"' && take("\\")) {
        unescape(text);
      } else {
        text += text_[at_++];
      }
    }
    return text;
  }

  void unescape(std::string& text) {
    const std::size_t simple =
        rest().empty() ? std::string::npos : std::string_view("btnfr\"\\").find(rest()[0]);
    if (simple != std::string::npos) {
      text += "\b\t\n\f\r\"\\"[simple];
      ++at_;
      return;
    }
    const std::size_t digits = take("u") ? 4 : take("U") ? 8 : 0;
    const std::string_view hex = rest().substr(0, digits);
    unsigned code = 0;
    const char* end = std::from_chars(hex.data(), hex.data() + hex.size(), code, 16).ptr;
    if (end != hex.data() + digits || code == 0 || code > 0x10ffff) {
      refuse(
          "this is not one of TOML's escapes. For a backslash, write two, or use 'single quotes'");
    }
    detail::append_utf8(text, code);
    at_ += digits;
  }

  std::string name_;
  std::string text_;
  std::size_t at_ = 0;
};

void check_entry(const TomlScanner& toml, const std::string& key,
                 const std::vector<std::string>& texts) {
  const Flag* flag = find_flag(key);
  if (flag == nullptr || key == "config") {
    toml.refuse(excerpt(key), " is not a flag that a config file can set");
  }
  if (!flag->value.many && texts.size() != 1) {
    toml.refuse(key, " takes one value, but has ", texts.size());
  }
  try {
    read_settings({{key, texts}});
  } catch (const UsageError& error) {
    toml.refuse(error.what());
  }
}

}  // namespace

Flags read_config_file(const Path& path, const std::string& command) {
  TomlScanner toml(path);
  std::map<std::string, Flags> tables;
  std::string table;
  for (; toml.more(); toml.end_line()) {
    if (toml.accept("[")) {
      table = toml.key();
      if (find_command(table) == nullptr || !toml.accept("]")) {
        toml.refuse("the table ", excerpt(table), " is not named after a command, as [train] is");
      }
      continue;
    }
    const std::string key = toml.key();
    if (!toml.accept("=")) {
      toml.refuse("expected = after ", excerpt(key));
    }
    const std::vector<std::string> texts = toml.values();
    check_entry(toml, key, texts);
    if (!table.empty() && !find_flag(key)->belongs_to(table)) {
      toml.refuse(table, " has no flag --", key);
    }
    if (!tables[table].emplace(key, texts).second) {
      toml.refuse(key, " is set twice");
    }
  }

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
