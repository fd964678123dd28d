#pragma once

// From paths to tokens. Needs the target lockstep::io. This is the reader of `read_dataset` without
// the parts that need libcsv, zlib or a chat template.

#include <cstddef>
#include <filesystem>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/data/corpus_reader.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep {

/// The tokens of text files, JSON records, token files and folders of them, in the order given.
/// Each text file and each record's "text" is a document, with BOS before it and EOS between two.
/// Tokens from text are held in memory, and token files are mapped. For tables, gzip and
/// conversations, see `read_dataset`.
Tokens read_tokens(const std::vector<std::filesystem::path>& paths,
                   const CorpusOptions& options = {});

/// Writes what `read_tokens` would give to an llm.c token file, without holding it in memory.
/// Returns the number of tokens.
std::size_t tokenize_to_file(const std::vector<std::filesystem::path>& paths,
                             const std::filesystem::path& out, const CorpusOptions& options = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/corpus.ipp"
#endif
