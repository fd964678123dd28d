#pragma once

// A record is a table's row or a JSON object. Its shape is its schema: the fields that make it a
// document, a prompt with an answer or with two, or a list of messages.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/chat/jinja/value.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {
namespace detail {

/// One name, or several.
struct ColumnNames : std::vector<std::string> {
  ColumnNames() = default;
  ColumnNames(const char* name) : ColumnNames(std::string(name)) {}
  ColumnNames(const std::string& name) : vector(name.empty() ? 0 : 1, name) {}
  ColumnNames(std::initializer_list<std::string> names) : vector(names) {}
  ColumnNames(std::vector<std::string> names) : vector(std::move(names)) {}
};

}  // namespace detail

/// Names the fields to read, in place of the usual ones. A record's other fields are then ignored.
struct Columns {
  std::string text = {};            ///< A document.
  detail::ColumnNames prompt = {};  ///< One name or a list, whose fields are joined by blank lines.
  std::string answer = {};
  std::string messages = {};
  bool optional = false;    ///< A file that lacks these fields is read as if none were named.
  std::string label = {};   ///< The class of `text`, for a classifier.
  bool labelled = false;    ///< Records are texts with labels, under usual names unless given.
  std::string chosen = {};  ///< The better and the worse answer to `prompt`, which they may hold.
  std::string rejected = {};

  bool has_labels() const { return labelled || !label.empty(); }

  bool given() const;

  /// Throws unless the names describe at most one shape, or if they are given with `as_text`.
  void check(bool as_text) const;
};

namespace detail {

/// A file's schema is unknown or ambiguous. The message gives the options that choose one.
class UnclearRecords : public Error {
 public:
  using Error::Error;
};

/// Returns `body()`, and prefixes any error with the file and line.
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
  bool mended = false;                       ///< A lone surrogate in it was replaced with U+FFFD.
  std::optional<jinja::Value> written = {};  ///< As the file has them, if `fields` differ.
};

using VisitRecord = std::function<void(const Record&)>;

/// Names match in any letter case, and without the spaces around them.
bool same_name(std::string_view left, std::string_view right);

/// The value of the first field that has one of these names, or null.
const jinja::Value* field_of(const jinja::Value& dict,
                             std::initializer_list<std::string_view> names);

/// Like `field_of`, but skips fields that are null.
const jinja::Value* filled_field(const jinja::Value& dict,
                                 std::initializer_list<std::string_view> names);

std::vector<std::string> names_in(const jinja::Value& dict);
bool is_message(const jinja::Value& value);
std::string counted(std::size_t count, std::string_view noun);

/// "a", "b" and "c"; or the first few, and how many more.
std::string listed(const std::vector<std::string>& names);

/// Quotes a name for a shell, if it needs that.
std::string shell_word(const std::string& name);

std::string pair_flags(const std::vector<std::string>& prompt, const std::string& answer);

/// The `prompt` may be empty.
std::string preference_flags(const std::vector<std::string>& prompt, const std::string& chosen,
                             const std::string& rejected);

struct RecordShape {
  enum class Kind : std::uint8_t { messages, pair, document, labelled, preference };
  Kind kind = Kind::document;
  /// A record needs all of these. A preference's last two are its chosen and rejected answers.
  std::vector<std::string> fields = {};
  std::vector<std::string> more_prompts = {};  ///< These follow a pair's prompt, if it has them.
  bool named = false;                          ///< The user chose these fields.
  bool preferred = false;  ///< For labelled texts: it is taken even if other shapes fit too.

  /// The fields that make up the prompt.
  std::vector<std::string> prompts() const;

  /// How many of `fields` the record has. Any of the user's prompt columns counts as the first.
  std::size_t fields_in(const jinja::Value& record) const;

  bool fits(const jinja::Value& record) const { return fields_in(record) == fields.size(); }

  /// Such as: 6 pairs of "question" and "answer".
  std::string described(std::size_t count) const;
};

/// The shapes to look for, in order of preference.
std::vector<RecordShape> shapes_for(const Columns& columns);

/// The first shape that fits, or null. A field called "messages" fits only if it holds messages,
/// and not, say, their count.
const RecordShape* shape_of(const jinja::Value& record, const std::vector<RecordShape>& shapes);

[[noreturn]] void refuse_fields(const std::string& file, const jinja::Value& record,
                                const std::string& cause);
[[noreturn]] void refuse_unknown_fields(const std::string& file, const jinja::Value& record,
                                        const std::vector<RecordShape>& shapes);
[[noreturn]] void refuse_long_record(const std::string& file, std::size_t line, std::size_t limit);

}  // namespace detail
}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/record.ipp"
#endif
