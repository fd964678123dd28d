#pragma once

#include <algorithm>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/bpe.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE std::uint64_t BpeModel::pair_key(std::int32_t left, std::int32_t right) {
  return static_cast<std::uint64_t>(left) << 32U | static_cast<std::uint32_t>(right);
}

LOCKSTEP_INLINE void MergeQueue::push(std::uint32_t rank, std::uint32_t position) {
  const auto index = static_cast<std::uint32_t>(pairs_.size());
  pairs_.push_back({rank, position});
  const std::uint32_t tail = std::exchange(tails_[rank], index);
  if (tail != none && pairs_[tail].position < position) {
    pairs_[tail].next = index;
  } else {
    push_head(index);
  }
}

LOCKSTEP_INLINE MergeQueue::Pair MergeQueue::pop() {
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

LOCKSTEP_INLINE void MergeQueue::push_head(std::uint32_t index) {
  heads_.emplace(std::uint64_t{pairs_[index].rank} << 32U | pairs_[index].position, index);
}

LOCKSTEP_INLINE void WordEncoder::encode(std::string_view word, std::vector<std::int32_t>& ids) {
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

LOCKSTEP_INLINE void WordEncoder::encode_part(std::string_view word,
                                              std::vector<std::int32_t>& ids) {
  if (word.size() > max_word_bytes) {
    fail("cannot tokenize a word of ", word.size(), " bytes, past the limit of ", max_word_bytes);
  }
  const auto& whole_words = model_->whole_words;
  if (const auto whole = whole_words.empty() ? whole_words.end() : whole_words.find(word);
      whole != whole_words.end()) {
    ids.push_back(whole->second);
    return;
  }
  if (const auto known = cache_.find(word); known != cache_.end()) {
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
    cache_[std::string(word)].assign(ids.begin() + before, ids.end());
  }
}

LOCKSTEP_INLINE const BpeModel::Merge* WordEncoder::merge_at(std::uint32_t position) const {
  if (position >= symbols_.size() || symbols_[position].id == absorbed ||
      symbols_[position].next >= symbols_.size()) {
    return nullptr;
  }
  const Symbol& left = symbols_[position];
  const auto found = model_->merges.find(BpeModel::pair_key(left.id, symbols_[left.next].id));
  return found == model_->merges.end() ? nullptr : &found->second;
}

LOCKSTEP_INLINE void WordEncoder::offer(std::uint32_t position) {
  if (const BpeModel::Merge* found = merge_at(position)) {
    queue_.push(found->rank, position);
  }
}

LOCKSTEP_INLINE void WordEncoder::push(std::optional<std::int32_t> id) {
  if (id) {
    const auto position = static_cast<std::uint32_t>(symbols_.size());
    symbols_.push_back({*id, position - 1, position + 1});
  }
}

LOCKSTEP_INLINE void WordEncoder::push_characters(std::string_view word, const Alphabet& alphabet) {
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

LOCKSTEP_INLINE void WordEncoder::merge(std::string_view word) {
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

}  // namespace lockstep::detail
