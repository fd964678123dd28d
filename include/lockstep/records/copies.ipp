#pragma once

#include <algorithm>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "lockstep/core/inline.hpp"
#include "lockstep/data/batches.hpp"
#include "lockstep/records/copies.hpp"
#include "lockstep/records/record.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::vector<std::int32_t> RecordList::ids(std::size_t index) const {
  if (!part.examples.empty()) {
    return part.examples[index].ids;
  }
  const std::size_t end = index + 1 < size() ? starts[index + 1] : part.tokens.size();
  std::vector<std::int32_t> all(end - starts[index]);
  part.tokens.copy(starts[index], all);
  all.resize(all.size() - (all.back() == separator ? 1 : 0));
  return all;
}

LOCKSTEP_INLINE std::vector<std::uint64_t> RecordList::keys() const {
  std::vector<std::uint64_t> all(size());
  for (std::size_t index = 0; index < all.size(); ++index) {
    all[index] = hash_ids(ids(index));
  }
  return all;
}

LOCKSTEP_INLINE DatasetPart RecordList::where(const std::vector<bool>& marks, bool wanted,
                                              const std::string& name) const {
  if (!part.examples.empty()) {
    const auto marked = [&](std::size_t index) { return marks[index] == wanted; };
    return {.examples = part.examples.where(marked, name),
            .rejected = part.rejected.where(marked, name)};
  }
  TokenCollector tokens(name);
  for (std::size_t index = 0; index < size(); ++index) {
    if (marks[index] == wanted) {
      if (separator && tokens.size() > 0) {
        tokens.append(std::span(&*separator, 1));
      }
      tokens.append(ids(index));
    }
  }
  return {.tokens = std::move(tokens).finish()};
}

LOCKSTEP_INLINE std::vector<bool> copies_among(std::span<const std::uint64_t> keys,
                                               std::span<const std::uint64_t> others) {
  std::unordered_set<std::uint64_t> shared;  // Only the shorter list goes into a hash set.
  if (keys.size() < others.size()) {
    const std::unordered_set<std::uint64_t> ours(keys.begin(), keys.end());
    for (const std::uint64_t key : others) {
      if (ours.contains(key)) {
        shared.insert(key);
      }
    }
  } else {
    shared.insert(others.begin(), others.end());
  }
  std::vector<bool> marks(keys.size());
  std::transform(keys.begin(), keys.end(), marks.begin(),
                 [&](std::uint64_t key) { return shared.contains(key); });
  return marks;
}

inline std::size_t count_marks(const std::vector<bool>& marks) {
  return static_cast<std::size_t>(std::count(marks.begin(), marks.end(), true));
}

LOCKSTEP_INLINE std::vector<bool> draw_distinct(const std::vector<std::uint64_t>& keys,
                                                double fraction) {
  std::unordered_map<std::uint64_t, std::size_t> numbers;
  for (const std::uint64_t key : keys) {
    numbers.try_emplace(key, numbers.size());
  }
  const auto drawn = draw_held_out(numbers.size(), fraction);
  std::vector<bool> held(keys.size());
  std::transform(keys.begin(), keys.end(), held.begin(),
                 [&](std::uint64_t key) { return drawn(numbers.at(key)); });
  return held;
}

LOCKSTEP_INLINE void split_by_label(Dataset& dataset, const RecordList& all, double fraction) {
  const std::vector<std::uint64_t> keys = all.keys();
  // The draw goes by a text's place in the data, so two models are scored on the same texts, unless
  // they disagree about which texts are copies.
  const Random order = Random(0).fork(Purpose::shuffle);
  std::vector<std::vector<std::pair<std::size_t, std::uint64_t>>> by_label(dataset.labels.size());
  std::unordered_set<std::uint64_t> known;
  for (std::size_t index = 0; index < keys.size(); ++index) {
    if (known.insert(keys[index]).second) {
      by_label[static_cast<std::size_t>(all.ids(index).back())].emplace_back(
          shuffled_index(index, keys.size(), order), keys[index]);
    }
  }
  for (auto& own : by_label) {
    std::sort(own.begin(), own.end());
  }
  // Small labels go first, so that a larger one makes up for what they cannot give.
  std::sort(by_label.begin(), by_label.end(), [](const auto& left, const auto& right) {
    return left.size() != right.size() ? left.size() < right.size() : left < right;
  });
  const std::size_t distinct = known.size();
  const std::size_t wanted = held_out_count(distinct, fraction);
  std::vector<std::uint64_t> drawn;
  std::size_t seen = 0;
  for (const auto& own : by_label) {
    seen += own.size();
    // A label's share is rounded up if the labels before it have given less than theirs.
    const std::size_t due =
        std::min(wanted * seen / distinct - drawn.size(), ceil_div(wanted * own.size(), distinct));
    for (std::size_t index = 0; index < due && index + 1 < own.size(); ++index) {
      drawn.push_back(own[index].second);
    }
  }
  if (!drawn.empty()) {
    const std::vector<bool> held = copies_among(keys, drawn);
    dataset.train = all.where(held, false, "the training part of " + all.part.name());
    dataset.held_out = all.where(held, true, "the held-out part of " + all.part.name());
  }
}

LOCKSTEP_INLINE void separate_copies(Dataset& dataset, const RecordList& all,
                                     const RecordList& train, const RecordList& held,
                                     double fraction, ReadingNotes& notes) {
  if (held.size() == 0) {
    return;
  }
  const std::vector<bool> copies = copies_among(held.keys(), train.keys());
  const std::size_t count = count_marks(copies);
  if (count == 0) {
    return;
  }
  if (2 * count <= held.size()) {
    dataset.held_out = held.where(copies, false, held.part.name());
    notes.add(
        concat("Skipped ", counted(count, "held-out record"), " that the training data has too"));
  } else {
    const std::vector<bool> drawn = draw_distinct(all.keys(), fraction);
    dataset.train = all.where(drawn, false, train.part.name());
    dataset.held_out = all.where(drawn, true, held.part.name());
    dataset.resident_bytes += dataset.train.tokens.resident_bytes();
    notes.add("Many records are repeated, so each is held out or trained on with all its copies");
  }
  dataset.resident_bytes += dataset.held_out.tokens.resident_bytes();
}

LOCKSTEP_INLINE void separate_copies(Dataset& dataset, const RecordList& train,
                                     const RecordList& held, ReadingNotes& notes) {
  if (train.size() == 0 || held.size() == 0) {
    return;
  }
  const std::vector<std::uint64_t> train_keys = train.keys();
  const std::vector<std::uint64_t> held_keys = held.keys();
  const std::vector<bool> copies = copies_among(train_keys, held_keys);
  const std::size_t shared = count_marks(copies);
  if (shared == 0) {
    return;
  }
  if (shared < train.size()) {
    dataset.train = train.where(copies, false, train.part.name());
    notes.add(
        concat("Skipped ", counted(shared, "training record"), " that the held-out data has too"));
    return;
  }
  const std::vector<bool> trained = copies_among(held_keys, train_keys);
  if (const std::size_t count = count_marks(trained); count < held.size()) {
    dataset.held_out = held.where(trained, false, held.part.name());
    notes.add(
        concat("Skipped ", counted(count, "held-out record"), " that the training data has too"));
  } else {
    notes.add("The held-out records are the training records, so they cannot show overfitting");
  }
}

}  // namespace lockstep::detail
