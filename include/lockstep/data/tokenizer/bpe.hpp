#pragma once

// Byte-pair encoding. A word starts as one token per byte, or per character. Of the adjacent pairs
// that have a merge, the one with the lowest rank (the leftmost, on a tie) becomes one token. This
// repeats until no pair has a merge.

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <limits>
#include <optional>
#include <queue>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "lockstep/data/tokenizer/alphabet.hpp"

namespace lockstep::detail {

struct WordHash {
  using is_transparent = void;  // NOLINT(readability-identifier-naming)
  std::size_t operator()(std::string_view word) const {
    return std::hash<std::string_view>()(word);
  }
};

/// A map in which a word can be found without being copied.
template <class Value>
using ByWord = std::unordered_map<std::string, Value, WordHash, std::equal_to<>>;

struct BpeModel {
  struct Merge {
    std::uint32_t rank = 0;  ///< Its place in the list of merges.
    std::int32_t result = 0;
  };

  static std::uint64_t pair_key(std::int32_t left, std::int32_t right);

  /// A byte with no token becomes `unknown`, or is dropped if there is none, as in transformers.
  std::array<std::optional<std::int32_t>, 256> byte_ids = {};
  std::optional<std::int32_t> unknown = std::nullopt;
  std::unordered_map<std::uint64_t, Merge> merges = {};
  std::uint32_t ranks = 0;
  /// Words that are one token whatever the merges would make of them (`ignore_merges`).
  ByWord<std::int32_t> whole_words = {};
  /// If set, words start as characters, and a character outside the alphabet falls back to bytes.
  std::optional<Alphabet> alphabet = std::nullopt;
  bool fuse_unknown = false;  ///< Whether a run of unknown characters is one token.
};

/// The pairs that wait to be merged, lowest rank first, then leftmost first.
///
/// Pairs of one rank arrive from left to right, in a few runs. Each run is a linked list, and only
/// its head is in the heap. So the heap's size follows the number of ranks, not the word's length.
class MergeQueue {
 public:
  static constexpr std::uint32_t none = std::numeric_limits<std::uint32_t>::max();

  struct Pair {
    std::uint32_t rank = 0;
    std::uint32_t position = 0;
    std::uint32_t next = none;
  };

  explicit MergeQueue(std::uint32_t ranks) : tails_(ranks, none) {}

  bool empty() const { return heads_.empty(); }

  void push(std::uint32_t rank, std::uint32_t position);
  Pair pop();

 private:
  using Head = std::pair<std::uint64_t, std::uint32_t>;  // Rank and position; index in `pairs_`.

  void push_head(std::uint32_t index);

  std::vector<Pair> pairs_;
  std::vector<std::uint32_t> tails_;  // For each rank, the end of its newest run.
  std::priority_queue<Head, std::vector<Head>, std::greater<>> heads_;
};

/// Encodes words one after another, reusing its working memory. For one thread.
class WordEncoder {
 public:
  /// Working memory is some 50 times a word's length, so that has a limit.
  static constexpr std::size_t max_word_bytes = std::size_t{1} << 26U;

  explicit WordEncoder(const BpeModel& model) : model_(&model), queue_(model.ranks) {}

  void encode(std::string_view word, std::vector<std::int32_t>& ids);

 private:
  void encode_part(std::string_view word, std::vector<std::int32_t>& ids);

  static constexpr std::size_t max_cached_bytes = 32;
  static constexpr std::size_t max_cached_words = std::size_t{1} << 15U;
  static constexpr std::int32_t absorbed = -1;

  /// A token of the word, in a linked list whose ends point outside `symbols_`.
  struct Symbol {
    std::int32_t id;
    std::uint32_t previous;
    std::uint32_t next;
  };

  /// The merge of the symbol at `position` with its right neighbour, if there is one.
  const BpeModel::Merge* merge_at(std::uint32_t position) const;

  void offer(std::uint32_t position);
  void push(std::optional<std::int32_t> id);

  /// As in transformers, an unknown token is emitted at the next character that is in the alphabet,
  /// so after any fallback bytes in between.
  void push_characters(std::string_view word, const Alphabet& alphabet);

  void merge(std::string_view word);

  const BpeModel* model_;
  MergeQueue queue_;
  std::vector<Symbol> symbols_;
  ByWord<std::vector<std::int32_t>> cache_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/bpe.ipp"
#endif
