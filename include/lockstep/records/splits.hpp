#pragma once

// Which files of a folder are for validation or for testing, by the names that data sets give them.

#include <filesystem>
#include <span>
#include <vector>

#include "lockstep/data/corpus_files.hpp"

namespace lockstep::detail {

struct SplitFiles {
  std::vector<CorpusFile> train;
  std::vector<CorpusFile> validation;
  std::vector<CorpusFile> test;
};

/// Assigns files to splits by their names. That applies within each folder of `paths`, and to
/// sibling paths, as from a shell's wildcard, provided that one of them is left to train on.
SplitFiles list_splits(std::span<const std::filesystem::path> paths);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/splits.ipp"
#endif
