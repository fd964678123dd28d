#pragma once

// Decides what one file is, and hands on its documents or conversations.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "lockstep/data/corpus.hpp"
#include "lockstep/records/contents.hpp"
#include "lockstep/records/gzip.hpp"
#include "lockstep/records/json_records.hpp"
#include "lockstep/records/notes.hpp"
#include "lockstep/records/table_records.hpp"

namespace lockstep::detail {

class RecordFile {
 public:
  /// Gets each record that has no flaw, with its line.
  using Use = std::function<void(const RecordShape&, const RecordContents&, std::size_t)>;

  RecordFile(const CorpusFile& file, const CorpusOptions& options,
             const std::vector<RecordShape>& shapes, ReadingNotes& notes)
      : file_(file),
        shapes_(shapes),
        notes_(notes),
        most_bytes_(record_limit(options)),
        reader_(open_text(file.path, options.encoding)) {
    reader_.append_to(text_);
  }

  const std::string& name() const { return reader_.name(); }

  /// False if the file holds no records. Then `read_text` can still read it.
  bool read_records(const Use& use) {
    const VisitRecord visit = [&](const Record& record) { take(record, use); };
    // A pipe has no telling name, nor need a file whose columns the user has named.
    const bool unnamed = !is_json() && !is_table() &&
                         (!is_regular(file_.path) || (file_.named && shapes_.size() == 1));
    const std::string_view start = jinja::strip_left(text_);
    const bool bracketed = start.starts_with('{') || start.starts_with('[');
    if (is_json() || (unnamed && bracketed)) {
      if (!read_json_records(visit)) {
        return false;
      }
    } else if (!is_table() && !unnamed) {
      if (starts_as_records(start.substr(0, 2048))) {
        notes_.count("Read", "file",
                     "as plain text. For the records there, end the name in .json or .csv", name());
      }
      return false;
    } else if (!read_table_records(visit)) {
      return false;
    }
    if (shape_ == nullptr && first_unknown_) {
      refuse_unknown_fields(name(), first_unknown_->fields, shapes_);
    }
    if (file_.named && used_ == 0) {
      fail(name(), " has no record to use", last_flaw_.empty() ? "" : ", only rows ", last_flaw_);
    }
    return true;
  }

  /// Reads the file as one document; or with `or_lines`, as JSON Lines if it starts with a "text".
  void read_text(CorpusReader& documents, bool or_lines) {
    if (or_lines && (is_json() || !is_regular(file_.path)) &&
        starts_with_text_record(reader_, text_, most_bytes_)) {
      documents.read_lines(reader_, std::move(text_));
    } else {
      documents.read_document(reader_, std::move(text_));
    }
    documents.require_tokens(file_);
  }

 private:
  /// So many records of no known shape, before any of one, are a file of no known shape.
  static constexpr std::size_t most_unknown = 1000;

  bool is_lines() const { return extension_ == ".jsonl" || extension_ == ".ndjson"; }
  bool is_json() const { return is_lines() || extension_ == ".json"; }
  bool is_table() const { return extension_ == ".csv" || extension_ == ".tsv"; }

  /// Spreadsheets save a table with tabs as .txt, and Notepad adds that ending to any name.
  bool starts_as_records(std::string_view head) const {
    if (!jinja::strip_left(head.substr(head.starts_with('[') ? 1 : 0)).starts_with('{')) {
      const TableHeader header = find_header(head.substr(0, head.find_first_of("\r\n")), shapes_);
      return header.known && header.row.filled() > 1;
    }
    const auto is_key = [&](const std::string& field) {
      return head.find(concat("\"", field, "\":")) != std::string_view::npos;
    };
    return std::any_of(shapes_.begin(), shapes_.end(), [&](const RecordShape& shape) {
      return std::all_of(shape.fields.begin(), shape.fields.end(), is_key);
    });
  }

  bool read_json_records(const VisitRecord& visit) {
    JsonRecords records(reader_, text_, shapes_, most_bytes_, visit);
    try {
      records.read(is_lines());
    } catch (const Error&) {
      // A folder's settings may be JSON with comments, and a pipe's text may start with a bracket.
      if (records.visited() || is_lines() || (file_.named && is_regular(file_.path)) ||
          text_.size() > most_bytes_) {
        throw;
      }
    }
    if (!records.visited() && !jinja::strip(text_).empty()) {
      if (is_lines()) {
        fail(name(), " must hold a JSON object on each line, but starts with ", excerpt(text_, 40));
      }
      notes_.count("Read", "JSON file", "with no records as plain text", name());
    }
    return records.visited();
  }

  bool read_table_records(const VisitRecord& visit) {
    const TableHeader header = find_header(text_, shapes_);
    const bool plainly = header.known && header.rows_above == 0 && header.row.filled() > 1;
    if (header.row.cells.empty() || (!is_table() && shapes_.size() > 1 && !plainly)) {
      return false;
    }
    if (!header.known) {
      refuse_unknown_fields(name(), header.fields({}), shapes_);
    }
    for (std::size_t row = 0; row < header.rows_above; ++row) {
      notes_.count("Passed over", "row", "above a header", name());
    }
    read_table(reader_, std::move(text_), header, most_bytes_, visit);
    return true;
  }

  /// A record that has part of the file's shape is held to that shape.
  const RecordShape* shape_for(const Record& record) {
    if (shape_ != nullptr && shape_->fits(record.fields)) {
      return shape_;
    }
    const RecordShape* found = shape_of(record.fields, shapes_);
    if (shape_ != nullptr && (found == nullptr || (found->kind == RecordShape::Kind::document &&
                                                   shape_->fields_in(record.fields) > 0))) {
      return shape_;
    }
    for (const RecordShape& other : shapes_) {
      if (found != nullptr && &other != found && other.kind == RecordShape::Kind::pair &&
          other.kind == found->kind && other.fits(record.fields)) {
        refuse_fields(name(), record.fields, "which make more than one pair");
      }
    }
    shape_ = shape_ == nullptr ? found : shape_;
    return found;
  }

  void pass_over(const std::string& flaw, std::size_t line) {
    last_flaw_ = flaw;
    notes_.count("Passed over", "row", flaw, name(), line);
  }

  void take(const Record& record, const Use& use) {
    const RecordShape* shape = shape_for(record);
    if (shape == nullptr) {
      if (!first_unknown_) {
        first_unknown_ = record;
      }
      if (++unknown_ == most_unknown) {
        refuse_unknown_fields(name(), first_unknown_->fields, shapes_);
      }
      pass_over("with a field missing", record.line);
      return;
    }
    for (std::size_t index = 0; index < record.fields.items().size(); index += 2) {
      const std::string_view field = jinja::strip(record.fields.items()[index].text());
      if (!field.empty() && !shape->uses(field)) {
        notes_.unused_field(field);
      }
    }
    const RecordContents contents =
        at_line(name(), record.line, [&] { return RecordContents(record, *shape); });
    if (!contents.flaw.empty()) {
      pass_over(contents.flaw, record.line);
      return;
    }
    if (contents.has_lookalikes) {
      notes_.count("Kept", "row",
                   "with no-break spaces or separate accent marks, whose tokens differ from "
                   "those of typed text",
                   name(), record.line);
    }
    ++used_;
    use(*shape, contents, record.line);
  }

  const CorpusFile& file_;
  const std::vector<RecordShape>& shapes_;
  ReadingNotes& notes_;
  std::size_t most_bytes_;
  std::string extension_ = content_extension(file_.path);
  TextReader reader_;
  std::string text_;                    // What `reader_` has given so far.
  const RecordShape* shape_ = nullptr;  // That of the first record that has one.
  std::optional<Record> first_unknown_;
  std::size_t unknown_ = 0;
  std::size_t used_ = 0;
  std::string last_flaw_;
};

}  // namespace lockstep::detail
