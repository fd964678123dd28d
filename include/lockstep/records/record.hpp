#pragma once

// A row of a table or an object of JSON, and what it means: its shape.

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/jinja/strings.hpp"
#include "lockstep/jinja/value.hpp"

namespace lockstep {

/// Names the fields to read, where they are not among the usual ones.
struct Columns {
  std::string text = {};  ///< A document.
  std::string prompt = {};
  std::string answer = {};

  bool given() const { return !text.empty() || !prompt.empty() || !answer.empty(); }

  /// Throws if they name no one shape, or if the files are to be read `as_text`.
  void check(bool as_text) const {
    if (given() && (prompt.empty() == text.empty() || prompt.empty() != answer.empty())) {
      detail::fail("give either --text-column, or both --prompt-column and --answer-column");
    }
    if (!prompt.empty() && prompt == answer) {
      detail::fail("--prompt-column and --answer-column name the same field. Give two");
    }
    if (given() && as_text) {
      detail::fail("--as-text reads no columns. Give it or the names of columns, but not both");
    }
  }
};

namespace detail {

/// Returns `body()`, and puts the place in front of its error.
template <class Body>
auto at_line(const std::string& file, std::size_t line, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    fail(file, " line ", line, ": ", error.what());
  }
}

struct Record {
  jinja::Value fields;  ///< A dict.
  std::size_t line = 0;
  bool mended = false;  ///< Half of a surrogate pair became U+FFFD somewhere in it.
};

using VisitRecord = std::function<void(const Record&)>;

/// Names match in any letter case, and without the spaces around them.
inline bool same_name(std::string_view left, std::string_view right) {
  const auto lower = [](char letter) {
    return letter >= 'A' && letter <= 'Z' ? letter + 32 : letter;
  };
  left = jinja::strip(left);
  right = jinja::strip(right);
  return std::equal(left.begin(), left.end(), right.begin(), right.end(),
                    [&](char ours, char theirs) { return lower(ours) == lower(theirs); });
}

/// The value of the first field that has one of these names, or null.
inline const jinja::Value* field_of(const jinja::Value& dict,
                                    std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) {
    for (std::size_t index = 0; dict.is(jinja::Kind::dict) && index < dict.items().size();
         index += 2) {
      if (same_name(dict.items()[index].text(), name)) {
        return &dict.items()[index + 1];
      }
    }
  }
  return nullptr;
}

inline bool is_message(const jinja::Value& value) {
  return field_of(value, {"role", "from"}) != nullptr &&
         field_of(value, {"content", "value"}) != nullptr;
}

/// "a", "b" and "c"; or the first few, and how many more.
inline std::string listed(const std::vector<std::string>& names) {
  constexpr std::size_t most = 12;
  std::string text;
  for (std::size_t index = 0; index < std::min(names.size(), most); ++index) {
    text += index == 0 ? "" : (index + 1 == names.size() ? " and " : ", ");
    text += '"' + excerpt(names[index], 60) + '"';
  }
  return names.size() > most ? concat(text, " and ", names.size() - most, " more") : text;
}

struct RecordShape {
  enum class Kind : std::uint8_t { messages, pair, document };
  Kind kind = Kind::document;
  std::vector<std::string> fields = {};  ///< A record needs all of these.
  std::string optional_field = {};

  std::size_t fields_in(const jinja::Value& record) const {
    return static_cast<std::size_t>(std::count_if(
        fields.begin(), fields.end(),
        [&](const std::string& name) { return field_of(record, {name}) != nullptr; }));
  }

  bool fits(const jinja::Value& record) const { return fields_in(record) == fields.size(); }

  bool uses(std::string_view field) const {
    return same_name(field, optional_field) ||
           std::any_of(fields.begin(), fields.end(),
                       [&](const std::string& name) { return same_name(field, name); });
  }

  /// Such as: 6 pairs of "question" and "answer".
  std::string counted(std::size_t count) const {
    const char* const noun =
        kind == Kind::messages ? " conversation" : (kind == Kind::pair ? " pair" : " document");
    return concat(count, noun, count == 1 ? "" : "s", kind == Kind::pair ? " of " : " in ",
                  listed(fields));
  }
};

/// The shapes to look for. Of several that fit a record, the first is the richest.
inline std::vector<RecordShape> shapes_for(const Columns& columns) {
  using Kind = RecordShape::Kind;
  if (!columns.given()) {
    return {{Kind::messages, {"messages"}, "tools"},
            {Kind::messages, {"conversations"}, "tools"},
            {Kind::pair, {"prompt", "completion"}},
            {Kind::pair, {"question", "answer"}},
            {Kind::pair, {"prompt", "response"}},
            {Kind::pair, {"instruction", "output"}, "input"},
            {Kind::document, {"text"}}};
  }
  if (columns.text.empty()) {
    return {{Kind::pair, {columns.prompt, columns.answer}}};
  }
  return {{Kind::document, {columns.text}}};
}

/// The first shape that fits, or null. A field named as messages are may hold something else, such
/// as their number.
inline const RecordShape* shape_of(const jinja::Value& record,
                                   const std::vector<RecordShape>& shapes) {
  for (const RecordShape& shape : shapes) {
    if (!shape.fits(record)) {
      continue;
    }
    const jinja::Value& first = *field_of(record, {shape.fields[0]});
    if (shape.kind != RecordShape::Kind::messages ||
        (first.is(jinja::Kind::list) ? !first.items().empty() && is_message(first.items()[0])
                                     : first.text().starts_with('['))) {
      return &shape;
    }
  }
  return nullptr;
}

[[noreturn]] inline void refuse_fields(const std::string& file, const jinja::Value& record,
                                       const std::string& cause) {
  std::vector<std::string> names;
  for (std::size_t index = 0; index < record.items().size(); index += 2) {
    if (const std::string_view name = jinja::strip(record.items()[index].text()); !name.empty()) {
      names.emplace_back(name);
    }
  }
  fail(file, " has ",
       names.empty() ? "no fields" : (names.size() == 1 ? "the field " : "the fields "),
       listed(names), ", ", cause, ". Name a pair with --prompt-column and --answer-column, or a ",
       "document with --text-column; or read the file as plain text with --as-text");
}

[[noreturn]] inline void refuse_unknown_fields(const std::string& file, const jinja::Value& record,
                                               const std::vector<RecordShape>& shapes) {
  refuse_fields(
      file, record,
      shapes.size() == 1 ? "but needs " + listed(shapes[0].fields) : "which is no known shape");
}

[[noreturn]] inline void refuse_long_record(const std::string& file, std::size_t line,
                                            std::size_t limit) {
  fail(file, " line ", line, " starts a record longer than the limit of ", limit, " bytes, or one ",
       "whose quote or bracket is never closed. The limit is a 64th of the memory (--memory) that ",
       "is left for the data, up to 100 MB");
}

}  // namespace detail
}  // namespace lockstep
