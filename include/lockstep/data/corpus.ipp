#pragma once

#include <fcntl.h>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/corpus.hpp"
#include "lockstep/records/file_reader.hpp"

namespace lockstep {

namespace detail {

inline void read_documents(CorpusReader& documents, const CorpusFile& file) {
  const std::vector<RecordShape> shapes = shapes_for({});
  ReadingNotes notes;
  documents.start_file(file);
  RecordFile records(file,
                     TextReader(File(file.path.string(), O_RDONLY), documents.options().encoding),
                     record_limit(documents.options()), shapes, notes);
  const auto use = [&](const RecordShape& shape, const RecordContents& contents, std::size_t line) {
    if (shape.kind != RecordShape::Kind::document) {
      fail(records.name(), " line ", line, " is a conversation. Read it with read_dataset");
    }
    documents.add_document(contents.document);
  };
  try {
    if (!records.read_records(use, nullptr)) {
      records.read_text(documents);
    }
  } catch (const UnclearRecords& error) {
    fail(error.what(), ". These flags are DatasetOptions of read_dataset");
  }
  documents.encode_waiting();
}

}  // namespace detail

LOCKSTEP_INLINE Tokens read_tokens(const std::vector<std::filesystem::path>& paths,
                                   const CorpusOptions& options) {
  const std::vector<detail::CorpusFile> files = detail::list_corpus(paths);
  Tokens tokens =
      detail::collect_tokens(files, detail::corpus_name(paths), options, detail::read_documents);
  if (tokens.empty()) {
    detail::fail(tokens.name(), " is empty: it has 0 tokens");
  }
  return tokens;
}

LOCKSTEP_INLINE std::size_t tokenize_to_file(const std::vector<std::filesystem::path>& paths,
                                             const std::filesystem::path& out,
                                             const CorpusOptions& options) {
  const std::vector<detail::CorpusFile> files = detail::list_corpus(paths);
  return detail::write_tokens(files, detail::corpus_name(paths), out, options,
                              detail::read_documents);
}

}  // namespace lockstep
