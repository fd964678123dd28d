#pragma once

// Checks the fields of a file that are not read. Metadata, such as ids and dates, only gets a note.
// A field that could change what is learned, such as a context, a label or a rating, is an error
// unless the user has named the columns.

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lockstep/records/field_values.hpp"
#include "lockstep/records/messages.hpp"
#include "lockstep/records/notes.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

/// Statistics of the values of one unused field. A tag is a value that is not prose.
struct FieldTally {
  enum class Doubt : std::uint8_t { none, text, label, vote, media };

  std::string path;  ///< Such as "meta.score".
  FieldName seems = FieldName::unknown;
  bool in_message = false;
  bool nested = false;  ///< It is inside a list or an object.
  const RecordShape* shape = nullptr;
  std::size_t line = 0;
  std::string example = {};

  std::size_t values = 0;
  std::size_t copies = 0;  ///< Values that repeat text that is used. Other counts omit them.
  std::size_t prose = 0;
  /// Short sentences, which are not prose under a name such as "source".
  std::size_t sentences = 0;
  std::size_t media = 0;
  std::size_t flags = 0;
  std::size_t noes = 0;
  std::size_t words = 0;       ///< Tags with no digit.
  std::size_t classes = 0;     ///< Tags that could name a class: not a date, URL or large number.
  std::size_t grades = 0;      ///< Small numbers.
  bool ranks_answers = false;  ///< It differs between two answers to one prompt.
  bool is_content = false;     ///< It holds a table of text, or its name is a record's answer.
  std::unordered_set<std::size_t> distinct = {};  ///< Hashes of the first tags.

  /// Returns the value's hash.
  std::size_t add(const jinja::Value& value);

  /// Why ignoring this field could be a mistake, after `records` records. A field of unknown name
  /// is taken for a class label only beside `short_documents`.
  Doubt doubt(std::size_t records, bool short_documents) const;

  static constexpr std::size_t most_distinct = 512;
};

class FieldAccount {
 public:
  FieldAccount(std::string file, ReadingNotes& notes) : file_(std::move(file)), notes_(notes) {}

  /// Also runs `check` periodically, so that a large file is refused early.
  void add(const Record& record, const RecordShape& shape, const RecordContents& contents);

  /// Whether any record had the prompt field `name`.
  bool has_seen(const std::string& name) const { return prompts_seen_.contains(name); }

  /// Throws if an unused field could change what is learned.
  void check() const;

 private:
  using Doubt = FieldTally::Doubt;
  using Value = jinja::Value;

  struct Entry {
    FieldTally tally;
    std::size_t record = 0;  // The last record with this field, and hashes of its prompt and value.
    std::size_t prompt = 0;
    std::size_t value = 0;
  };

  /// The record being added.
  struct Current {
    const RecordShape* shape = nullptr;
    std::size_t line = 0;
    std::vector<std::string_view> texts = {};  // The texts of its used fields.
    std::size_t prompt = 0;
    std::size_t searches = 0;
  };

  static constexpr std::size_t most_fields = 1000;
  static constexpr std::size_t most_searches = 64;  // Keeps the time linear in a record's size.

  Doubt doubt_of(const FieldTally& tally) const;
  void collect_texts(const RecordContents& contents);

  /// Whether `text` repeats part of the used fields, or is a "text" field that contains them all,
  /// such as a rendered conversation.
  bool is_copy(const std::string& name, std::string_view text);

  /// Past `most_fields`, as when ids are used as names, the rest share one entry.
  Entry& entry_for(const std::string& name, bool in_message, const FieldTally* parent);

  void observe(Entry& entry, const Value& value, bool nested);
  void tally_value(Entry& entry, const Value& value, bool nested) const;

  /// Suggests the flags for each way of using the doubtful fields.
  std::string advice(const std::vector<const FieldTally*>& doubted) const;

  std::string file_;
  ReadingNotes& notes_;
  std::map<std::pair<bool, std::string>, Entry> entries_;  // By `in_message` and path.
  std::vector<const Entry*> order_;                        // In order of first appearance.
  std::size_t records_ = 0;
  std::size_t document_bytes_ = 0;
  std::unordered_set<std::string> prompts_seen_;
  Current now_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/accounting.ipp"
#endif
