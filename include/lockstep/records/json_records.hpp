#pragma once

// The records of a JSON file: objects one after another (JSON Lines), a list of them, such a
// list under one key, or an object that has them by id. It finds where each record ends and parses
// that alone, so a file of any size takes the memory of one record.

#include <algorithm>
#include <charconv>
#include <cstddef>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/chat/json_value.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/utf8.hpp"
#include "lockstep/records/field_values.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

/// Converts Python's extensions to standard JSON. NaN and Infinity become null. A lone surrogate
/// becomes U+FFFD, and sets `mended`.
inline std::string standard_json(std::string_view text, bool& mended) {
  const auto surrogate = [&](std::size_t index, unsigned first) {
    const std::string_view escape = text.substr(std::min(index, text.size()), 6);
    unsigned code = 0;
    if (escape.size() == 6 && escape.starts_with("\\u")) {
      std::from_chars(&escape[2], &escape[2] + 4, code, 16);
    }
    return code >= first && code < first + 0x400;
  };
  std::string json;
  JsonScanner scanner;
  for (std::size_t index = 0, size = 1; index < text.size(); index += size) {
    const std::string_view rest = text.substr(index);
    std::string_view instead;
    size = 1;
    const bool quoted = scanner.quoted();
    if (quoted && rest[0] == '\\') {
      size = surrogate(index, 0xD800) && surrogate(index + 6, 0xDC00) ? 12 : 2;
      if (size == 2 && (surrogate(index, 0xD800) || surrogate(index, 0xDC00))) {
        size = 6;
        instead = "\\ufffd";
        mended = true;
      }
    }
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"}) {
      if (!quoted && rest.starts_with(word)) {
        size = word.size();
        instead = "null";
      }
    }
    for (const char byte : rest.substr(0, size)) {
      scanner.advance(byte);
    }
    json += instead.empty() ? rest.substr(0, size) : instead;
  }
  return json;
}

class JsonRecords {
 public:
  /// `text` is what was already read from `reader`. None of it is dropped before the first record
  /// is visited, so a file with no records can still be read as plain text.
  JsonRecords(TextReader& reader, std::string& text, const std::vector<RecordShape>& shapes,
              std::size_t most_bytes, const VisitRecord& visit)
      : reader_(reader), text_(text), shapes_(shapes), most_bytes_(most_bytes), visit_(visit) {}

  bool visited() const { return visited_; }

  /// With `as_lines` (JSON Lines), each top-level object is a record. If the file is `surely` data,
  /// the values of an object keyed by id are records even when their shape is unknown.
  void read(bool as_lines, bool surely) {
    const Place start = at_;
    if (take('[')) {
      const bool nested = take('[');
      const bool objects = peek() == '{';
      const bool messages = objects && !nested && is_message(next_value().fields);
      at_ = start;
      if (messages) {
        read_sequence();
      }
      while (objects && peek() != end) {
        read_list();
      }
    } else if (peek() == '{' && !as_lines) {
      if (starts_by_id(surely)) {
        read_by_id();
      } else {
        read_object();
      }
    } else if (peek() == '{' || as_lines) {
      read_sequence();
    } else if (peek() != end) {
      next_value();
    }
  }

 private:
  static constexpr int end = -1;
  /// A list under a key is streamed if it is longer than this, without first looking at later keys.
  static constexpr std::size_t lookahead_bytes = std::size_t{1} << 19U;

  struct Place {
    std::size_t offset = 0;
    std::size_t line = 1;
  };

  bool has(std::size_t offset) {
    while (offset >= text_.size() && reader_.append_to(text_)) {
    }
    return offset < text_.size();
  }

  /// Skips whitespace, and returns the next byte.
  int peek() {
    for (const std::size_t first = at_.offset; has(at_.offset); ++at_.offset) {
      const char next = text_[at_.offset];
      if (next != ' ' && next != '\t' && next != '\n' && next != '\r') {
        return static_cast<unsigned char>(next);
      }
      if (at_.offset - first > most_bytes_) {
        refuse_long_record(reader_.name(), at_.line, most_bytes_);
      }
      at_.line += next == '\n' || next == '\r' ? 1 : 0;
    }
    return end;
  }

  bool take(char sign) {
    const bool found = peek() == sign;
    at_.offset += found ? 1 : 0;
    return found;
  }

  void expect(char sign) {
    if (!take(sign)) {
      fail(reader_.name(), " line ", at_.line, " is not valid JSON: expected '", sign, "', but ",
           peek() == end ? "the file ends" : "found " + excerpt(text_.substr(at_.offset, 20)));
    }
  }

  /// Moves past the next value without validating it. False if it is longer than `most` bytes.
  bool skip_value(std::size_t most) {
    peek();
    Place place = at_;
    JsonScanner scanner;
    for (bool closed = false; !closed && has(place.offset); ++place.offset) {
      const char next = text_[place.offset];
      const bool new_line = next == '\n' || next == '\r';
      const bool open = scanner.is_open();
      if (place.offset - at_.offset >= most) {
        return false;
      }
      if ((new_line && (scanner.quoted() || !open || one_a_line_)) ||
          (!open && place.offset > at_.offset && (next == ',' || next == '}' || next == ']'))) {
        break;
      }
      place.line += new_line ? 1 : 0;
      scanner.advance(next);
      closed = open && !scanner.is_open();
    }
    at_ = place;
    return true;
  }

  Record next_value() {
    peek();
    const Place start = at_;
    if (!skip_value(most_bytes_)) {
      refuse_long_record(reader_.name(), start.line, most_bytes_);
    }
    const std::string_view json =
        std::string_view(text_).substr(start.offset, at_.offset - start.offset);
    const std::size_t most_values = std::min(most_bytes_ / 4, max_json_values);
    Record record{.fields = {}, .line = start.line};
    try {
      const bool standard = json.find("\\ud") == json.npos && json.find("\\uD") == json.npos &&
                            json.find("NaN") == json.npos && json.find("Infinity") == json.npos;
      record.fields = standard
                          ? ValueBuilder::parse(json, most_values)
                          : ValueBuilder::parse(standard_json(json, record.mended), most_values);
    } catch (const Error& error) {
      fail(reader_.name(), " line ", start.line, " ", error.what());
    }
    return record;
  }

  /// A bare list is taken for a conversation's messages.
  void visit_next() {
    using jinja::Kind;
    using jinja::Value;
    Record record = next_value();
    if (record.fields.is(Kind::list)) {
      record.fields = Value::list({Value::string("messages"), record.fields}, Kind::dict);
    } else if (record.fields.is(Kind::none)) {
      record.fields = Value::list({}, Kind::dict);
    } else if (!record.fields.is(Kind::dict)) {
      fail(reader_.name(), " line ", record.line, " must hold a JSON object, but holds ",
           record.fields.described());
    }
    visited_ = true;
    if (at_.offset > text_.size() / 2) {
      text_.erase(0, at_.offset);
      at_.offset = 0;
    }
    visit_(record);
  }

  void read_sequence() {
    while (peek() != end) {
      const bool first = !visited_;
      const std::size_t line = at_.line;
      visit_next();
      one_a_line_ = first ? at_.line == line : one_a_line_;
      take(',');
    }
  }

  void read_list() {
    expect('[');
    while (peek() != ']' && peek() != end) {
      visit_next();
      if (!take(',')) {
        break;
      }
    }
    expect(']');
  }

  /// Whether the top-level object maps ids to records, judging by its first two values. Keys such
  /// as "text" or "prompt" mean that the object is itself a record.
  bool starts_by_id(bool surely) {
    const Place start = at_;
    jinja::Values entries;
    bool records = true;
    expect('{');
    do {
      entries.push_back(peek() == '"' ? next_value().fields : jinja::Value());
      records = judge_name(entries.back().text()) != FieldName::content && take(':') &&
                (peek() == '{' || starts_messages());
      if (records) {
        entries.push_back(next_value().fields);
        const jinja::Value& value = entries.back();
        records = value.is(jinja::Kind::list) || shape_of(value, shapes_) != nullptr ||
                  (surely && entries.size() == 2) ||
                  (surely && names_in(value) == names_in(entries[1]));
      }
    } while (records && entries.size() < 4 && take(','));
    const bool alone = entries.size() == 2;
    records = records && (!alone || (take('}') && peek() == end));
    at_ = start;
    const auto is_field = [&](const RecordShape& shape) {
      return shape.fields_in(jinja::Value::list(entries, jinja::Kind::dict)) > 0;
    };
    return records && std::none_of(shapes_.begin(), shapes_.end(), is_field);
  }

  bool starts_messages() {
    const Place start = at_;
    const bool found = take('[') && peek() == '{' && is_message(next_value().fields);
    at_ = start;
    return found;
  }

  void read_by_id() {
    expect('{');
    do {
      next_value();
      expect(':');
      visit_next();
    } while (take(','));
    expect('}');
    if (peek() != end) {
      fail(reader_.name(), " line ", at_.line, " is not valid JSON: expected the end of the file");
    }
  }

  /// The first item of the next value, if that is a list of objects that are not messages.
  std::optional<jinja::Value> first_of_list() {
    const Place start = at_;
    std::optional<jinja::Value> first;
    if (take('[') && peek() == '{') {
      first = next_value().fields;
    }
    at_ = start;
    return first && is_message(*first) ? std::nullopt : first;
  }

  /// Reads a top-level object, which may be a record, the first of many, or a wrapper around a list
  /// of records.
  void read_object() {
    const Place start = at_;
    std::vector<Place> lists;  // Those of a known shape come first.
    std::vector<std::string> known;
    expect('{');
    for (bool more = peek() != '}'; more; more = take(',')) {
      const std::string key = next_value().fields.text();
      expect(':');
      const std::optional<jinja::Value> first = first_of_list();
      if (first && shape_of(*first, shapes_) != nullptr) {
        known.push_back(key);
        lists.insert(lists.begin(), at_);
      } else if (first) {
        lists.push_back(at_);
      }
      if (!first || !skip_value(std::min(lookahead_bytes, most_bytes_ / 2))) {
        if (first && known.size() <= 1 && (known.empty() || known[0] == key) && !visited_) {
          read_list();
        } else if (known.size() > 1) {
          break;
        } else if (!skip_value(most_bytes_) || (!visited_ && at_.offset > most_bytes_)) {
          refuse_long_record(reader_.name(), start.line, most_bytes_);
        }
      }
    }
    const bool whole = take('}');
    if (!visited_ && whole) {
      at_ = start;
      if (const Record object = next_value(); peek() != end ||
                                              shape_of(object.fields, shapes_) != nullptr ||
                                              (lists.empty() && shapes_.size() == 1)) {
        at_ = start;
        read_sequence();
        return;
      }
    }
    if (known.size() > 1) {
      fail(reader_.name(), " has records under ", listed(known),
           ". Save each list as a file of its own");
    }
    if (!whole || peek() != end) {
      fail(reader_.name(), " line ", at_.line, " is not valid JSON: expected ",
           whole ? "the end of the file" : "',' or '}'");
    }
    if (!visited_ && !lists.empty()) {
      at_ = lists.front();
      read_list();
    }
  }

  TextReader& reader_;
  std::string& text_;
  const std::vector<RecordShape>& shapes_;
  std::size_t most_bytes_;
  const VisitRecord& visit_;
  Place at_;
  bool visited_ = false;
  bool one_a_line_ = false;  // Keeps a truncated record from swallowing later lines.
};

}  // namespace lockstep::detail
