#pragma once

#include <algorithm>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/records/contents.hpp"
#include "lockstep/records/file_reader.hpp"
#include "lockstep/records/json_records.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE RecordFile::RecordFile(const CorpusFile& file, TextReader reader,
                                       std::size_t most_bytes,
                                       const std::vector<RecordShape>& shapes, ReadingNotes& notes)
    : file_(file),
      shapes_(shapes),
      notes_(notes),
      most_bytes_(most_bytes),
      reader_(std::move(reader)),
      account_(reader_.name(), notes) {
  reader_.append_to(text_);
}

LOCKSTEP_INLINE bool RecordFile::read_records(const Use& use, ReadTable read_table) {
  const bool found = visit_records([&](const Record& record) { take(record, use); }, read_table);
  if (found) {
    check_end();
  }
  return found;
}

LOCKSTEP_INLINE bool RecordFile::visit_records(const VisitRecord& visit, ReadTable read_table) {
  const std::string_view start = jinja::strip_left(text_);
  const bool required = shapes_.size() == 1;
  const bool looks_like_records = !is_json() && !is_table() &&
                                  (starts_as_json(start.substr(0, 2048)) || starts_as_table(start));
  // Detect the format from the contents for a pipe, or if the user named the columns.
  const bool unnamed = !is_json() && !is_table() &&
                       (!is_regular(file_.path) ||
                        (file_.named && (required || (shapes_[0].named && looks_like_records))));
  if (is_json() || (unnamed && (start.starts_with('{') || start.starts_with('[')))) {
    if (!read_json_records(visit)) {
      return false;
    }
  } else if (is_table() || (unnamed && (required || starts_as_table(start)))) {
    if (read_table == nullptr) {
      fail(name(), " is a table. Read it with read_dataset, or end its name in .txt to read it ",
           "as plain text");
    }
    if (!read_table(reader_, text_, shapes_, most_bytes_, notes_, visit)) {
      return false;
    }
  } else {
    if (looks_like_records) {
      notes_.count("Read", "file",
                   "as plain text. For the records there, end the name in .json or .csv", name());
    }
    return false;
  }
  return true;
}

LOCKSTEP_INLINE void RecordFile::visit_lines(
    const std::function<void(std::string_view, std::size_t)>& visit) {
  std::size_t line = 1;
  for (bool more = true; more;) {
    more = reader_.append_to(text_);
    text_ += more ? "" : "\n";
    std::size_t begin = 0;
    for (std::size_t end = 0; (end = text_.find('\n', begin)) != std::string::npos;
         begin = end + 1) {
      visit(std::string_view(text_).substr(begin, end - begin), line++);
    }
    if (text_.erase(0, begin).size() > most_bytes_) {
      refuse_long_record(name(), line, most_bytes_);
    }
  }
}

LOCKSTEP_INLINE void RecordFile::read_text(CorpusReader& documents) {
  documents.read_document(reader_, std::move(text_));
  documents.require_tokens(file_);
}

LOCKSTEP_INLINE bool RecordFile::starts_as_table(std::string_view head) const {
  head = head.substr(0, std::min<std::size_t>(head.find_first_of("\r\n"), 4096));
  const std::string padding = "\" ";
  jinja::Values entries;
  for (std::size_t begin = 0, end = 0; end < head.size(); begin = end + 1) {
    end = std::min(head.find_first_of(",;\t|", begin), head.size());
    const std::string_view cell = head.substr(begin, end - begin);
    if (const auto word = jinja::strip_left(jinja::strip_right(cell, &padding), &padding);
        !word.empty()) {
      entries.insert(entries.end(), {jinja::Value::string(std::string(word)), {}});
    }
  }
  const jinja::Value names = jinja::Value::list(std::move(entries), jinja::Kind::dict);
  const bool needs_one = std::all_of(shapes_.begin(), shapes_.end(), [](const RecordShape& shape) {
    return shape.fields.size() == 1;
  });
  return (names.items().size() > 2 || needs_one) &&
         std::any_of(shapes_.begin(), shapes_.end(),
                     [&](const RecordShape& shape) { return shape.fits(names); });
}

LOCKSTEP_INLINE bool RecordFile::starts_as_json(std::string_view head) const {
  if (!jinja::strip_left(head.substr(head.starts_with('[') ? 1 : 0)).starts_with('{')) {
    return false;
  }
  const auto is_key = [&](const std::string& field) {
    return head.find(concat("\"", field, "\":")) != std::string_view::npos;
  };
  return std::any_of(shapes_.begin(), shapes_.end(), [&](const RecordShape& shape) {
    return std::all_of(shape.fields.begin(), shape.fields.end(), is_key);
  });
}

LOCKSTEP_INLINE bool RecordFile::read_json_records(const VisitRecord& visit) {
  JsonRecords records(reader_, text_, shapes_, most_bytes_, visit);
  try {
    records.read(is_lines(), file_.named);
  } catch (const Error&) {
    // Fall back to plain text: a folder may hold JSON with comments, and text from a pipe may
    // start with a bracket.
    if (records.visited() || is_lines() || (file_.named && is_regular(file_.path)) ||
        text_.size() > most_bytes_) {
      throw;
    }
  }
  if (!records.visited() && !jinja::strip(text_).empty()) {
    if (is_lines()) {
      fail(name(), " must hold a JSON object on each line, but starts with ", excerpt(text_, 40));
    }
    if (file_.named && is_json()) {
      throw UnclearRecords(
          name() +
          " is JSON, but holds no records: objects with fields such as "
          "\"prompt\" and \"completion\". To learn it as plain text, give --as-text");
    }
    notes_.count("Read", "JSON file", "with no records as plain text", name());
  }
  return records.visited();
}

LOCKSTEP_INLINE void RecordFile::check_end() const {
  // A few records of unknown shape are skipped. More than a tenth is an error.
  if (first_unknown_ &&
      (shape_ == nullptr || (!shape_->named && unknown_ > 2 && 10 * unknown_ > records_))) {
    refuse_unknown_fields(name(), first_unknown_->fields, shapes_);
  }
  account_.check();
  if (file_.named && used_ == 0) {
    fail(name(), " has no record to use", last_flaw_.empty() ? "" : ", only rows ", last_flaw_);
  }
  if (used_ > 0 && shapes_.size() == 1) {
    for (const std::string& column : shape_->prompts()) {
      if (!account_.has_seen(column)) {
        fail(name(), " has no field ", listed({column}), ", which --prompt-column names");
      }
    }
  }
}

LOCKSTEP_INLINE const RecordShape* RecordFile::shape_for(const Record& record) {
  if (shape_ != nullptr && shape_->fits(record.fields)) {
    return shape_;
  }
  const RecordShape* found = shape_of(record.fields, shapes_);
  if (shape_ != nullptr && shape_->fields_in(record.fields) > 0 &&
      (found == nullptr || found->kind == RecordShape::Kind::document)) {
    return shape_;
  }
  for (const RecordShape& other : shapes_) {
    if (found != nullptr && !found->named && &other != found &&
        other.kind == RecordShape::Kind::pair && other.kind == found->kind &&
        other.fits(record.fields)) {
      refuse_fields(name(), record.fields, "which make more than one pair");
    }
  }
  if (found != nullptr && found->kind == RecordShape::Kind::labelled && !found->preferred &&
      std::count_if(shapes_.begin(), shapes_.end(),
                    [&](const RecordShape& other) { return other.fits(record.fields); }) > 1) {
    refuse_unknown_fields(name(), record.fields, shapes_);
  }
  shape_ = shape_ == nullptr ? found : shape_;
  return found;
}

LOCKSTEP_INLINE void RecordFile::skip(const std::string& flaw, std::size_t line) {
  last_flaw_ = flaw;
  notes_.count("Skipped", "row", flaw, name(), line);
}

LOCKSTEP_INLINE void RecordFile::take(const Record& record, const Use& use) {
  ++records_;
  const RecordShape* shape = shape_for(record);
  if (shape == nullptr) {
    // A record with only ids, dates and the like is not an unknown shape: its writer may have
    // omitted null fields.
    const std::vector<std::string> names = names_in(record.fields);
    if (shape_ == nullptr || std::any_of(names.begin(), names.end(), [](const std::string& field) {
          return judge_name(field) != FieldName::bookkeeping;
        })) {
      first_unknown_ = first_unknown_.value_or(record);
      if (++unknown_ == most_unknown && shape_ == nullptr) {
        refuse_unknown_fields(name(), first_unknown_->fields, shapes_);
      }
    }
    skip("with a field missing", record.line);
    return;
  }
  const RecordContents contents =
      at_line(name(), record.line, [&] { return RecordReader::read(record, *shape); });
  account_.add(record, *shape, contents);
  if (!contents.flaw.empty()) {
    skip(contents.flaw, record.line);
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

}  // namespace lockstep::detail
