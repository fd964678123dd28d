#pragma once

// From the files that people have to what a model trains on. Needs the target lockstep::records.

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <cstddef>
#include <filesystem>
#include <optional>
#include <set>
#include <string>
#include <system_error>
#include <utility>
#include <vector>

#include "lockstep/records/dataset_options.hpp"
#include "lockstep/records/part_reader.hpp"
#include "lockstep/records/splits.hpp"

namespace lockstep {

namespace detail {

/// The files to train on, and those that a folder offers for validation.
inline SplitFiles choose_files(const std::vector<std::filesystem::path>& paths,
                               const DatasetOptions& options, ReadingNotes& notes) {
  if (options.as_text || options.whole_folders || paths.empty()) {
    return {list_corpus(paths), {}, {}};
  }
  SplitFiles files = list_splits(paths);
  if (!options.validation.empty()) {
    const auto identity = [](const CorpusFile& file) {
      struct stat status {};
      if (::stat(file.path.c_str(), &status) != 0) {
        fail("cannot open ", file.path.string(), ": ", std::generic_category().message(errno));
      }
      return std::pair(status.st_dev, status.st_ino);
    };
    std::set<std::pair<dev_t, ino_t>> held;
    for (const CorpusFile& file : list_corpus({&options.validation, 1})) {
      held.insert(identity(file));
    }
    const auto is_held = [&](const CorpusFile& file) { return held.contains(identity(file)); };
    // To validate on all of the training data can only be meant.
    if (!std::all_of(files.train.begin(), files.train.end(), is_held)) {
      std::erase_if(files.train, is_held);
    } else if (options.held_out != 0.0) {
      for (const CorpusFile& file : files.train) {
        notes.count("Validating on", "file", "of the training data, which cannot show overfitting",
                    file.path.string());
      }
    }
    std::erase_if(files.validation, is_held);
    std::erase_if(files.test, is_held);
  }
  if (files.train.empty()) {
    fail(corpus_name(paths), " has only files for validation or testing. To train on one, name it");
  }
  for (const CorpusFile& file : files.test) {
    notes.count("Passed over", "file", "for testing", file.path.string());
  }
  const bool validates = options.validation.empty() && !options.held_out;
  for (const CorpusFile& file : files.validation) {
    notes.count(validates ? "Held out" : "Passed over", "file", "for validation",
                file.path.string());
  }
  files.validation.resize(validates ? files.validation.size() : 0);
  return files;
}

inline void hold_out_share(Dataset& dataset, const PartReader& reader,
                           const DatasetOptions& options) {
  constexpr double usual_share = 0.1;
  constexpr double usual_most = 500;
  if (const Examples all = dataset.train.examples; !all.empty()) {
    const Examples::Split parts = all.split(options.held_out.value_or(
        std::min(usual_share, usual_most / static_cast<double>(all.size()))));
    dataset.train.examples = parts.train;
    dataset.held_out.examples = parts.held_out;
  } else {
    const Tokens::Split parts =
        reader.split(dataset.train.tokens, options.held_out.value_or(usual_share));
    dataset.train.tokens = parts.train;
    dataset.held_out.tokens = parts.held_out;
  }
}

}  // namespace detail

/// Reads text, token files, and records in JSON Lines, JSON, CSV or TSV, gzipped or not, and
/// folders of them. Records are documents or conversations, as their fields say.
inline Dataset read_dataset(const std::vector<std::filesystem::path>& paths,
                            const DatasetOptions& options = {}) {
  detail::ReadingNotes notes;
  detail::SplitFiles files = detail::choose_files(paths, options, notes);
  detail::PartReader reader(options, detail::corpus_name(paths), notes);
  Dataset dataset{.train = reader.read(files.train)};
  dataset.before_split = dataset.train.tokens;
  dataset.resident_bytes = dataset.train.resident_bytes();
  if (const std::string shapes = reader.shapes(); !shapes.empty()) {
    dataset.notes.push_back("Read " + shapes + " from " + dataset.train.name());
  }
  if (const ChatFormat* format = reader.format()) {
    dataset.end_tokens = format->end_tokens();
    if (!format->has_template()) {
      dataset.notes.emplace_back(
          "The model has no chat template, so each answer directly follows its prompt");
    }
  }

  const bool holds_out = options.held_out != 0.0;
  if (holds_out && !options.validation.empty()) {
    files.validation = detail::list_corpus({&options.validation, 1});
  }
  if (!files.validation.empty()) {
    DatasetOptions rest = options;
    if (rest.corpus.memory != 0) {
      rest.corpus.memory -= std::min(rest.corpus.memory - 1, dataset.resident_bytes);
    }
    const std::string name = options.validation.empty()
                                 ? "the validation files of " + dataset.train.name()
                                 : options.validation.string();
    dataset.held_out = detail::PartReader(rest, name, notes).read(files.validation);
    dataset.resident_bytes += dataset.held_out.resident_bytes();
    if (dataset.held_out.examples.empty() != dataset.train.examples.empty()) {
      detail::fail("of ", dataset.train.name(), " and ", name, ", one holds conversations and the ",
                   "other documents. Validate on data of the same kind");
    }
  } else if (holds_out) {
    detail::hold_out_share(dataset, reader, options);
  }
  for (std::string& line : notes.lines()) {
    dataset.notes.push_back(std::move(line));
  }
  return dataset;
}

struct WrittenTokens {
  std::size_t count = 0;
  std::vector<std::string> notes = {};  ///< As those of a `Dataset`.
};

/// Writes the documents that `read_dataset` would read to an llm.c token file, without holding them
/// in memory. It holds nothing out, and refuses conversations.
inline WrittenTokens write_dataset(const std::vector<std::filesystem::path>& paths,
                                   const std::filesystem::path& out, DatasetOptions options = {}) {
  options.held_out = 0;
  detail::ReadingNotes notes;
  const detail::SplitFiles files = detail::choose_files(paths, options, notes);
  const std::size_t count =
      detail::PartReader(options, detail::corpus_name(paths), notes).write(files.train, out);
  return {count, notes.lines()};
}

}  // namespace lockstep
