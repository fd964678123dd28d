#pragma once

#include <algorithm>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/text_encoder.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Work TextEncoder::work(std::size_t tasks, std::size_t most_threads) {
  return {.name = "tokenize", .tasks = tasks, .cost = most_threads * work_grain};
}

LOCKSTEP_INLINE std::size_t TextEncoder::encode(std::string_view text, bool more,
                                                std::vector<std::int32_t>& ids) {
  const std::size_t settled = model_->added.settled(text, more);
  std::size_t done = after_space(text, 0, settled);
  while (const auto added = model_->added.find(text, {done, settled})) {
    normalize(text.substr(done, added->bytes.begin - done), false, ids);
    add_token(added->id, ids);
    stripping_ = model_->stripping.contains(added->id);
    done = after_space(text, added->bytes.end, settled);
  }
  stripping_ = stripping_ && more;
  done += normalize(text.substr(done, std::max(done, settled) - done), more, ids);
  place_ = more ? place_ : PiecePlace::document_start;
  return done;
}

LOCKSTEP_INLINE TextEncoder::Merger& TextEncoder::merger(std::size_t thread) {
  if (!threads_[thread]) {
    threads_[thread] = std::make_unique<Merger>(model_->bpe);
  }
  return *threads_[thread];
}

LOCKSTEP_INLINE std::size_t TextEncoder::after_space(std::string_view text, std::size_t done,
                                                     std::size_t settled) {
  constexpr std::string_view spaces =
      " \t\n\v\f\r\u0085\u00a0\u1680\u2000\u2001\u2002\u2003\u2004\u2005\u2006\u2007\u2008\u2009"
      "\u200a\u2028\u2029\u202f\u205f\u3000";
  while (stripping_ && done < settled) {
    std::size_t end = done + 1;
    while (end < text.size() && continues_character(text[end])) {
      ++end;
    }
    stripping_ = spaces.find(text.substr(done, end - done)) != spaces.npos;
    done = stripping_ ? end : done;
  }
  return done;
}

LOCKSTEP_INLINE void TextEncoder::add_token(std::int32_t id, std::vector<std::int32_t>& ids) {
  ids.push_back(id);
  place_ = PiecePlace::after_token;
}

LOCKSTEP_INLINE std::size_t TextEncoder::normalize(std::string_view text, bool more,
                                                   std::vector<std::int32_t>& ids) {
  const Normalizer& normalizer = model_->normalizer;
  if (normalizer.empty()) {
    return encode_normalized(text, more, ids);
  }
  text = text.substr(0, more ? normalizer.safe_cut(text) : text.size());
  normalized_ += normalizer.apply(text, normalizing_);
  normalizing_ = more && (normalizing_ || !text.empty());
  // If no word has ended, retry only once the text has doubled, to keep the time linear.
  if (!more || normalized_.size() >= enough_) {
    normalized_.erase(0, encode_normalized(normalized_, more, ids));
    enough_ = 2 * normalized_.size();
  }
  if (normalized_.size() > 2 * WordEncoder::max_word_bytes) {
    fail("cannot tokenize a word past the limit of ", WordEncoder::max_word_bytes, " bytes");
  }
  return text.size();
}

LOCKSTEP_INLINE std::size_t TextEncoder::encode_normalized(std::string_view text, bool more,
                                                           std::vector<std::int32_t>& ids) {
  const std::size_t settled = model_->normalized_added.settled(text, more);
  std::size_t done = 0;
  while (const auto added = model_->normalized_added.find(text, {done, settled})) {
    encode_words(text.substr(done, added->bytes.begin - done), ids);
    add_token(added->id, ids);
    done = added->bytes.end;
  }
  std::string_view rest = text.substr(done, std::max(done, settled) - done);
  rest = rest.substr(0, more ? safe_cut(rest) : rest.size());
  encode_words(rest, ids);
  return done + rest.size();
}

LOCKSTEP_INLINE void TextEncoder::encode_passage(std::string_view text,
                                                 std::vector<std::int32_t>& ids) {
  Passage& known = recent_[std::hash<std::string_view>{}(text) % recent_.size()];
  if (known.text == text) {
    ids.insert(ids.end(), known.ids.begin(), known.ids.end());
    return;
  }
  const auto before = static_cast<std::ptrdiff_t>(ids.size());
  encode_piece(text, PiecePlace::after_token, merger(0), ids);
  known.ids.assign(ids.begin() + before, ids.end());
  known.text = text;
}

LOCKSTEP_INLINE void TextEncoder::encode_words(std::string_view text,
                                               std::vector<std::int32_t>& ids) {
  const PiecePlace place = std::exchange(place_, text.empty() ? place_ : PiecePlace::continued);
  if (place == PiecePlace::after_token && text.size() < piece_bytes) {
    encode_passage(text, ids);
    return;
  }
  if (threads_.size() == 1 || text.size() < 2 * piece_bytes) {
    encode_piece(text, place, merger(0), ids);
    return;
  }
  // A piece with no safe place to end is joined to the next.
  std::vector<std::size_t> cuts{0};
  for (std::size_t from = piece_bytes; from + 512 < text.size(); from += piece_bytes) {
    const std::size_t begin = character_start(text, from);
    if (const std::size_t cut =
            safe_cut(text.substr(begin, character_start(text, from + 256) - begin))) {
      cuts.push_back(begin + cut);
    }
  }
  cuts.push_back(text.size());
  std::vector<std::vector<std::int32_t>> pieces(cuts.size() - 1);
  parallel_for(work(pieces.size(), threads_.size()), [&](PoolTask task) {
    encode_piece(text.substr(cuts[task.index], cuts[task.index + 1] - cuts[task.index]),
                 task.index == 0 ? place : PiecePlace::continued, merger(task.thread),
                 pieces[task.index]);
  });
  for (const std::vector<std::int32_t>& piece : pieces) {
    ids.insert(ids.end(), piece.begin(), piece.end());
  }
}

LOCKSTEP_INLINE void TextEncoder::encode_piece(std::string_view text, PiecePlace place,
                                               Merger& mine, std::vector<std::int32_t>& ids) const {
  const auto encode_word = [&](std::string_view word) { mine.words.encode(word, ids); };
  if (model_->word_piece) {
    model_->word_piece->encode(text, mine.scratch, ids);
  } else if (model_->metaspace) {
    model_->metaspace->split(text, place, encode_word);
  } else if (model_->pre_tokenizer) {
    model_->pre_tokenizer->split(text, mine.scratch, encode_word);
  }
}

LOCKSTEP_INLINE std::size_t TextEncoder::character_start(std::string_view text, std::size_t index) {
  while (continues_character(text[index])) {
    --index;
  }
  return index;
}

LOCKSTEP_INLINE std::size_t TextEncoder::safe_cut(std::string_view text) {
  if (model_->word_piece) {
    return WordPiece::safe_cut(text);
  }
  if (model_->pre_tokenizer) {
    return model_->pre_tokenizer->safe_cut(text, merger(0).scratch);
  }
  std::string_view right;
  for (std::size_t cut = text.size(); cut > 0 && model_->bpe.alphabet;) {
    const std::string_view character = character_before(text, cut);
    const std::string_view left = character == " " ? space_mark : character;
    if (!right.empty() && model_->bpe.alphabet->separates(left, right)) {
      return cut;
    }
    right = left;
    cut -= character.size();
  }
  return 0;
}

}  // namespace lockstep::detail
