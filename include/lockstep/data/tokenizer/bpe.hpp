#pragma once

// Byte-pair encoding. A word starts as one token per byte, or per character. Of the adjacent pairs
// that have a merge, the one with the lowest rank (the leftmost, on a tie) becomes one token. This
// repeats until no pair has a merge.

#include <algorithm>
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

#include "lockstep/core/error.hpp"
#include "lockstep/data/tokenizer/alphabet.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

struct BpeModel {
  struct Merge {
    std::uint32_t rank = 0;  ///< Its place in the list of merges.
    std::int32_t result = 0;
  };

  static std::uint64_t pair_key(std::int32_t left, std::int32_t right) {
    return static_cast<std::uint64_t>(left) << 32U | static_cast<std::uint32_t>(right);
  }

  /// A byte with no token becomes `unknown`, or is dropped if there is none, as in transformers.
  std::array<std::optional<std::int32_t>, 256> byte_ids = {};
  std::optional<std::int32_t> unknown = std::nullopt;
  std::unordered_map<std::uint64_t, Merge> merges = {};
  std::uint32_t ranks = 0;
  /// Words that are one token whatever the merges would make of them (`ignore_merges`).
  std::unordered_map<std::string, std::int32_t> whole_words = {};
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

  void push(std::uint32_t rank, std::uint32_t position) {
    const auto index = static_cast<std::uint32_t>(pairs_.size());
    pairs_.push_back({rank, position});
    const std::uint32_t tail = std::exchange(tails_[rank], index);
    if (tail != none && pairs_[tail].position < position) {
      pairs_[tail].next = index;
    } else {
      push_head(index);
    }
  }

  Pair pop() {
    const std::uint32_t index = heads_.top().second;
    heads_.pop();
    const Pair pair = pairs_[index];
    if (pair.next != none) {
      push_head(pair.next);
    } else if (tails_[pair.rank] == index) {
      tails_[pair.rank] = none;
    }
    if (empty()) {
      pairs_.clear();
    }
    return pair;
  }

 private:
  using Head = std::pair<std::uint64_t, std::uint32_t>;  // Rank and position; index in `pairs_`.

  void push_head(std::uint32_t index) {
    heads_.emplace(std::uint64_t{pairs_[index].rank} << 32U | pairs_[index].position, index);
  }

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

  void encode(std::string_view word, std::vector<std::int32_t>& ids) {
    std::size_t done = 0;
    std::string_view left;
    for (std::size_t index = 0; model_->alphabet && index < word.size(); index += left.size()) {
      const std::string_view right = character_at(word, index);
      if (index != 0 && model_->alphabet->separates(left, right)) {
        encode_part(word.substr(done, index - done), ids);
        done = index;
      }
      left = right;
    }
    encode_part(word.substr(done), ids);
  }

 private:
  void encode_part(std::string_view word, std::vector<std::int32_t>& ids) {
    if (word.size() > max_word_bytes) {
      fail("cannot tokenize a word of ", word.size(), " bytes, past the limit of ", max_word_bytes);
    }
    key_ = word;
    if (const auto whole = model_->whole_words.find(key_); whole != model_->whole_words.end()) {
      ids.push_back(whole->second);
      return;
    }
    if (const auto known = cache_.find(key_); known != cache_.end()) {
      ids.insert(ids.end(), known->second.begin(), known->second.end());
      return;
    }
    const auto before = static_cast<std::ptrdiff_t>(ids.size());
    merge(word);
    for (const Symbol& symbol : symbols_) {
      if (symbol.id != absorbed) {
        ids.push_back(symbol.id);
      }
    }
    if (word.size() <= max_cached_bytes) {
      if (cache_.size() == max_cached_words) {
        cache_.clear();
      }
      cache_[key_].assign(ids.begin() + before, ids.end());
    }
  }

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
  const BpeModel::Merge* merge_at(std::uint32_t position) const {
    if (position >= symbols_.size() || symbols_[position].id == absorbed ||
        symbols_[position].next >= symbols_.size()) {
      return nullptr;
    }
    const Symbol& left = symbols_[position];
    const auto found = model_->merges.find(BpeModel::pair_key(left.id, symbols_[left.next].id));
    return found == model_->merges.end() ? nullptr : &found->second;
  }

  void offer(std::uint32_t position) {
    if (const BpeModel::Merge* found = merge_at(position)) {
      queue_.push(found->rank, position);
    }
  }

  void push(std::optional<std::int32_t> id) {
    if (id) {
      const auto position = static_cast<std::uint32_t>(symbols_.size());
      symbols_.push_back({*id, position - 1, position + 1});
    }
  }

  /// As in transformers, an unknown token is emitted at the next character that is in the alphabet,
  /// so after any fallback bytes in between.
  void push_characters(std::string_view word, const Alphabet& alphabet) {
    const auto byte_id = [&](char byte) {
      return model_->byte_ids[static_cast<unsigned char>(byte)];
    };
    std::optional<std::int32_t> waiting;
    while (!word.empty()) {
      const std::string_view character = character_at(word, 0);
      word.remove_prefix(character.size());
      if (const std::optional<std::int32_t> id = alphabet.id_of(character)) {
        push(std::exchange(waiting, std::nullopt));
        push(id);
      } else if (std::all_of(character.begin(), character.end(), byte_id)) {
        for (const char byte : character) {
          push(byte_id(byte));
        }
      } else {
        push(model_->fuse_unknown ? std::nullopt : waiting);
        waiting = model_->unknown;
      }
    }
    push(waiting);
  }

  void merge(std::string_view word) {
    symbols_.clear();
    if (model_->alphabet) {
      push_characters(word, *model_->alphabet);
    } else {
      for (std::size_t index = 0; index < word.size(); ++index) {
        const std::optional<std::int32_t>& known = model_->byte_ids[byte_at(word, index)];
        push(known ? known : model_->unknown);
      }
    }
    for (std::uint32_t position = 0; position < symbols_.size(); ++position) {
      offer(position);
    }
    while (!queue_.empty()) {
      const MergeQueue::Pair pair = queue_.pop();
      const BpeModel::Merge* found = merge_at(pair.position);
      if (found == nullptr || found->rank != pair.rank) {
        continue;  // An earlier merge took one of its halves.
      }
      Symbol& left = symbols_[pair.position];
      Symbol& right = symbols_[left.next];
      left.id = found->result;
      left.next = right.next;
      right.id = absorbed;
      if (left.next < symbols_.size()) {
        symbols_[left.next].previous = pair.position;
      }
      offer(left.previous);
      offer(pair.position);
    }
  }

  const BpeModel* model_;
  MergeQueue queue_;
  std::vector<Symbol> symbols_;
  std::string key_;
  std::unordered_map<std::string, std::vector<std::int32_t>> cache_;
};

}  // namespace lockstep::detail
