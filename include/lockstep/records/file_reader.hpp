#pragma once

// Detects one file's format, and passes its documents or conversations to a callback.

#include <cstddef>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/data/corpus_reader.hpp"
#include "lockstep/records/accounting.hpp"
#include "lockstep/records/notes.hpp"

namespace lockstep::detail {

class RecordFile {
 public:
  /// Receives each usable record, with its line.
  using Use = std::function<void(const RecordShape&, const RecordContents&, std::size_t)>;
  /// `read_table`, which is passed in so that a program that reads no tables needs no libcsv.
  using ReadTable = bool (*)(TextReader&, std::string&, const std::vector<RecordShape>&,
                             std::size_t, ReadingNotes&, const VisitRecord&);

  /// `most_bytes` is the limit on one record's size.
  RecordFile(const CorpusFile& file, TextReader reader, std::size_t most_bytes,
             const std::vector<RecordShape>& shapes, ReadingNotes& notes);

  const std::string& name() const { return reader_.name(); }

  /// False if the file holds no records. Then `read_text` can still read it.
  bool read_records(const Use& use, ReadTable read_table);

  /// The same, but it visits every record as it is, whether or not it is usable.
  bool visit_records(const VisitRecord& visit, ReadTable read_table);

  /// Reads the file as lines of text, and gives each with its number.
  void visit_lines(const std::function<void(std::string_view, std::size_t)>& visit);

  /// Reads the file as one document.
  void read_text(CorpusReader& documents);

 private:
  /// Gives up if this many records match no known shape before any does.
  static constexpr std::size_t most_unknown = 1000;

  bool is_lines() const { return extension_ == ".jsonl" || extension_ == ".ndjson"; }
  bool is_json() const { return is_lines() || extension_ == ".json"; }
  bool is_table() const { return extension_ == ".csv" || extension_ == ".tsv"; }

  /// Whether the first line is a header that matches a known shape. One column is enough only if
  /// no shape has more, as for prompts to answer.
  bool starts_as_table(std::string_view head) const;

  /// Detects JSON records under another extension, such as the .txt that Notepad adds.
  bool starts_as_json(std::string_view head) const;

  bool read_json_records(const VisitRecord& visit);
  void check_end() const;

  /// A record with only some fields of the file's shape keeps that shape, and is skipped as
  /// incomplete, unless it fits another kind of conversation.
  const RecordShape* shape_for(const Record& record);

  void skip(const std::string& flaw, std::size_t line);
  void take(const Record& record, const Use& use);

  const CorpusFile& file_;
  const std::vector<RecordShape>& shapes_;
  ReadingNotes& notes_;
  std::size_t most_bytes_;
  std::string extension_ = is_parquet(file_.path) ? ".jsonl" : content_extension(file_.path);
  TextReader reader_;
  FieldAccount account_;
  std::string text_;                    // What `reader_` has given so far.
  const RecordShape* shape_ = nullptr;  // The file's shape: the first that a record matched.
  std::optional<Record> first_unknown_;
  std::size_t records_ = 0;
  std::size_t unknown_ = 0;
  std::size_t used_ = 0;
  std::string last_flaw_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/file_reader.ipp"
#endif
