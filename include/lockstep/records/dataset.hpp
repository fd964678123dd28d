#pragma once

// Reads users' data files into training and validation data. Needs the target lockstep::records.

#include <cstddef>
#include <filesystem>
#include <string>
#include <vector>

#include "lockstep/chat/chat_format.hpp"
#include "lockstep/data/corpus.hpp"
#include "lockstep/data/dataset_parts.hpp"
#include "lockstep/records/dataset_options.hpp"

namespace lockstep {

/// Reads text, token files, and records in JSON Lines, JSON, CSV or TSV, gzipped or not, and
/// folders of them. With the target lockstep::parquet, it reads Parquet too. Records are documents
/// or conversations, as their fields say.
Dataset read_dataset(const std::vector<std::filesystem::path>& paths,
                     const DatasetOptions& options = {});

struct WrittenTokens {
  std::size_t count = 0;
  std::vector<std::string> notes = {};  ///< As in `Dataset::notes`.
};

/// Writes the documents that `read_dataset` would read to an llm.c token file, without holding them
/// in memory. It holds nothing out, and refuses conversations.
WrittenTokens write_dataset(const std::vector<std::filesystem::path>& paths,
                            const std::filesystem::path& out, DatasetOptions options = {});

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/dataset.ipp"
#endif
