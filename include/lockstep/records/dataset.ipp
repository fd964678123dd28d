#pragma once

#include <algorithm>
#include <optional>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/records/dataset.hpp"
#include "lockstep/records/part_reader.hpp"
#include "lockstep/records/splits.hpp"

namespace lockstep {

namespace detail {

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
  double share = options.held_out.value_or(usual_share);
  RecordList train{.separator = all.separator};
  RecordList held = train;
  if (const Examples& examples = all.part.examples; !examples.empty()) {
    share = options.held_out.value_or(usual_share_of(examples.size()));
    if (!dataset.labels.empty()) {
      split_by_label(dataset, all, share);
      return;
    }
    const Examples::Split parts = examples.split(share);
    train.part.examples = parts.train;
    held.part.examples = parts.held_out;
    if (!all.part.rejected.empty()) {  // The draw depends only on the number.
      const Examples::Split rejected = all.part.rejected.split(share);
      train.part.rejected = rejected.train;
      held.part.rejected = rejected.held_out;
    }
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
  const detail::SplitFiles files = detail::choose_files(paths, options, notes);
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
    if (dataset.held_out.rejected.empty() != dataset.train.rejected.empty()) {
      detail::fail("of ", dataset.train.name(), " and ", name, ", only one has chosen and ",
                   "rejected answers. Validate on data of the same kind");
    }
    detail::separate_copies(dataset, train, held, notes);
    dataset.before_split = dataset.train.tokens;
  } else if (options.held_out != 0.0) {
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
