#pragma once

// From paths to tokens. Needs the target lockstep::io. This is the reader of `read_dataset` without
// the parts that need libcsv, zlib or a chat template.

#include <cstddef>
#include <filesystem>
#include <vector>

#include "lockstep/data/corpus_reader.hpp"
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

/// The tokens of text files, JSON records, token files and folders of them, in the order given.
/// Each text file and each record's "text" is a document, with BOS before it and EOS between two.
/// Tokens from text are held in memory, and token files are mapped. For tables, gzip and
/// conversations, see `read_dataset`.
inline Tokens read_tokens(const std::vector<std::filesystem::path>& paths,
                          const CorpusOptions& options = {}) {
  const std::vector<detail::CorpusFile> files = detail::list_corpus(paths);
  Tokens tokens =
      detail::collect_tokens(files, detail::corpus_name(paths), options, detail::read_documents);
  if (tokens.empty()) {
    detail::fail(tokens.name(), " is empty: it has 0 tokens");
  }
  return tokens;
}

/// Writes what `read_tokens` would give to an llm.c token file, without holding it in memory.
/// Returns the number of tokens.
inline std::size_t tokenize_to_file(const std::vector<std::filesystem::path>& paths,
                                    const std::filesystem::path& out,
                                    const CorpusOptions& options = {}) {
  const std::vector<detail::CorpusFile> files = detail::list_corpus(paths);
  return detail::write_tokens(files, detail::corpus_name(paths), out, options,
                              detail::read_documents);
}

}  // namespace lockstep
