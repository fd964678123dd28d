#pragma once

// Which files of a folder are for validation or for testing, by the names that data sets give them.

#include <algorithm>
#include <cstddef>
#include <filesystem>
#include <span>
#include <vector>

#include "lockstep/data/corpus_files.hpp"
#include "lockstep/records/dataset_options.hpp"
#include "lockstep/records/notes.hpp"

namespace lockstep::detail {

struct SplitFiles {
  std::vector<CorpusFile> train;
  std::vector<CorpusFile> validation;
  std::vector<CorpusFile> test;
};

/// Assigns files to splits by their names. That applies within each folder of `paths`, and to
/// sibling paths, as from a shell's wildcard, provided that one of them is left to train on.
SplitFiles list_splits(std::span<const std::filesystem::path> paths);

/// The files to train on, and those to validate on: the ones that the `options` name, or else
/// those that a folder offers.
SplitFiles choose_files(const std::vector<std::filesystem::path>& paths,
                        const DatasetOptions& options, ReadingNotes& notes);

/// What is held out if there are no such files: a tenth, but at most 500 records.
inline constexpr double usual_share = 0.1;
inline double usual_share_of(std::size_t records) {
  return std::min(usual_share, 500 / static_cast<double>(records));
}

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/splits.ipp"
#endif
