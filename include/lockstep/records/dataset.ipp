#pragma once

#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <optional>
#include <set>
#include <system_error>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/records/dataset.hpp"
#include "lockstep/records/part_reader.hpp"
#include "lockstep/records/splits.hpp"

namespace lockstep {

namespace detail {

/// The files to train on, and those that a folder offers for validation.
inline SplitFiles choose_files(const std::vector<std::filesystem::path>& paths,
                               const DatasetOptions& options, ReadingNotes& notes) {
  if (options.whole_folders || paths.empty()) {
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
    // If the validation files are all the training files, take it as deliberate.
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
    notes.count("Skipped", "file", "for testing", file.path.string());
  }
  const bool validates = options.validation.empty() && !options.held_out;
  for (const CorpusFile& file : files.validation) {
    notes.count(validates ? "Held out" : "Skipped", "file", "for validation", file.path.string());
  }
  files.validation.resize(validates ? files.validation.size() : 0);
  return files;
}

/// The offset at which the held-out tokens start: near `kept`, and between two records if possible.
inline std::size_t cut_between_records(const RecordList& all, std::size_t kept) {
  if (all.size() < 2) {
    return kept;
  }
  const auto after = std::lower_bound(all.starts.begin() + 1, all.starts.end() - 1, kept);
  const std::size_t before = *(after - 1);
  const std::size_t cut =
      before > 0 && *after > kept && kept - before < *after - kept ? before : *after;
  const std::size_t size = all.part.tokens.size();
  const bool takes_most = size - cut > std::max(size / 2, 2 * (size - kept));  // One long record.
  return size - cut < 2 || takes_most ? kept : cut;
}

inline void hold_out_share(Dataset& dataset, const RecordList& all, const DatasetOptions& options,
                           ReadingNotes& notes) {
  constexpr double usual_share = 0.1;
  constexpr double usual_most = 500;
  double share = options.held_out.value_or(usual_share);
  RecordList train{.separator = all.separator};
  RecordList held = train;
  if (const Examples& examples = all.part.examples; !examples.empty()) {
    share = options.held_out.value_or(
        std::min(usual_share, usual_most / static_cast<double>(examples.size())));
    if (!dataset.labels.empty()) {
      split_by_label(dataset, all, share);
      return;
    }
    const Examples::Split parts = examples.split(share);
    train.part.examples = parts.train;
    held.part.examples = parts.held_out;
  } else {
    const Tokens& tokens = all.part.tokens;
    const std::size_t cut =
        cut_between_records(all, tokens.size() - held_out_count(tokens.size(), share));
    const Tokens::Split parts = tokens.split_at(cut);
    train.part.tokens = parts.train;
    held.part.tokens = parts.held_out;
    for (const std::size_t start : all.starts) {
      start < cut ? train.starts.push_back(start) : held.starts.push_back(start - cut);
    }
  }
  dataset.train = train.part;
  dataset.held_out = held.part;
  separate_copies(dataset, all, train, held, share, notes);
}

}  // namespace detail

LOCKSTEP_INLINE Dataset read_dataset(const std::vector<std::filesystem::path>& paths,
                                     const DatasetOptions& options) {
  if (!options.chat_template.empty()) {  // Reports a bad template now, not at a record.
    ChatTemplate::choose(options.model, options.chat_template, options.system);
  }
  detail::ReadingNotes notes;
  detail::SplitFiles files = detail::choose_files(paths, options, notes);
  detail::PartReader reader(options, detail::corpus_name(paths), notes);
  const detail::RecordList train = reader.read(files.train);
  Dataset dataset{.train = train.part, .before_split = train.part.tokens};
  dataset.labels = reader.labels();
  dataset.resident_bytes = dataset.train.resident_bytes();
  if (const std::string shapes = reader.shapes(); !shapes.empty()) {
    dataset.notes.push_back("Read " + shapes + " from " + dataset.train.name());
  }
  if (const ChatFormat* format = reader.format()) {
    dataset.end_tokens = format->end_tokens();
    dataset.prompt_end = format->prompt_end();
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
    rest.labels = dataset.labels;
    rest.only_known_labels = true;
    if (rest.corpus.memory != 0) {
      rest.corpus.memory -= std::min(rest.corpus.memory - 1, dataset.resident_bytes);
    }
    const std::string name = options.validation.empty()
                                 ? "the validation files of " + dataset.train.name()
                                 : options.validation.string();
    const detail::RecordList held = detail::PartReader(rest, name, notes).read(files.validation);
    dataset.held_out = held.part;
    dataset.resident_bytes += dataset.held_out.resident_bytes();
    if (dataset.held_out.examples.empty() != dataset.train.examples.empty()) {
      detail::fail("of ", dataset.train.name(), " and ", name, ", one holds conversations and the ",
                   "other documents. Validate on data of the same kind");
    }
    detail::separate_copies(dataset, train, held, notes);
    dataset.before_split = dataset.train.tokens;
  } else if (holds_out) {
    detail::hold_out_share(dataset, train, options, notes);
  }
  for (std::string& line : notes.lines()) {
    dataset.notes.push_back(std::move(line));
  }
  return dataset;
}

LOCKSTEP_INLINE WrittenTokens write_dataset(const std::vector<std::filesystem::path>& paths,
                                            const std::filesystem::path& out,
                                            DatasetOptions options) {
  options.held_out = 0;
  detail::ReadingNotes notes;
  const detail::SplitFiles files = detail::choose_files(paths, options, notes);
  const std::size_t count =
      detail::PartReader(options, detail::corpus_name(paths), notes).write(files.train, out);
  return {count, notes.lines()};
}

}  // namespace lockstep
