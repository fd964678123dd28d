#pragma once

// Keeps the copies of a record on one side of a split. A held-out record that is also trained on
// would make the validation loss look far better than it is.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/data/dataset_parts.hpp"
#include "lockstep/records/notes.hpp"

namespace lockstep::detail {

/// A part of a data set, and where its records lie. Plain text and token files have none.
struct RecordList {
  DatasetPart part = {};
  std::deque<std::size_t> starts = {};         ///< Of documents, in `part.tokens`.
  std::optional<std::int32_t> separator = {};  ///< The token between two documents.

  std::size_t size() const { return part.examples.empty() ? starts.size() : part.examples.size(); }

  /// A record's ids, without a document's trailing separator.
  std::vector<std::int32_t> ids(std::size_t index) const;

  /// A hash of each record.
  std::vector<std::uint64_t> keys() const;

  /// The records whose mark is `wanted`. Documents are copied.
  DatasetPart where(const std::vector<bool>& marks, bool wanted, const std::string& name) const;
};

/// Marks each of `keys` that is among `others`.
std::vector<bool> copies_among(std::span<const std::uint64_t> keys,
                               std::span<const std::uint64_t> others);

/// Holds out `fraction` of the distinct records, each with all of its copies.
std::vector<bool> draw_distinct(const std::vector<std::uint64_t>& keys, double fraction);

/// Removes duplicates across a split of `all` by `fraction` into `train` and `held`. A few
/// duplicates are dropped from `held`. If they are most of it, the distinct records are split
/// instead.
void separate_copies(Dataset& dataset, const RecordList& all, const RecordList& train,
                     const RecordList& held, double fraction, ReadingNotes& notes);

/// Holds out `fraction` of each label's distinct texts, each with all of its copies, but never the
/// last that the label has.
void split_by_label(Dataset& dataset, const RecordList& all, double fraction);

/// Removes duplicates across the user's own split, by dropping them from `train`. If that would
/// empty it, they are dropped from `held`. Identical parts are taken as deliberate, and kept.
void separate_copies(Dataset& dataset, const RecordList& train, const RecordList& held,
                     ReadingNotes& notes);

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/records/copies.ipp"
#endif
