#pragma once

// Which files a list of paths stands for, and which of them hold tokens.

#include <filesystem>
#include <span>
#include <string>
#include <vector>

namespace lockstep::detail {

struct CorpusFile {
  std::filesystem::path path;
  bool holds_tokens = false;
  bool named = false;  ///< The caller gave this path, rather than a folder that contains it.
};

std::string lower_extension(const std::filesystem::path& path);

/// The extension that says what a file holds: .csv for both a.csv and a.CSV.gz.
std::string content_extension(const std::filesystem::path& path);

/// Whether a file is Parquet, by its name or its first bytes.
bool is_parquet(const std::filesystem::path& path);

bool holds_tokens(const std::filesystem::path& path);

/// Depth first, each folder in the byte order of its names. `above` holds the folders being listed.
/// What a run or an export wrote there is skipped, so that the data is the same when it resumes.
void list_folder(const std::filesystem::path& folder, std::vector<std::filesystem::path> above,
                 std::vector<CorpusFile>& files);

std::vector<CorpusFile> list_corpus(std::span<const std::filesystem::path> paths);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/corpus_files.ipp"
#endif
