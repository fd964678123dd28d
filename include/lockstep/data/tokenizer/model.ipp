#pragma once

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/tokenizer/model.hpp"
#include "lockstep/data/utf8.hpp"

namespace lockstep::detail {

/// Vocabularies spell each byte as a visible character: itself if it is visible in Latin-1, and
/// otherwise the next unused one from U+0100 on. Gives the byte for each such character, or -1.
constexpr std::array<int, 0x144> spelled_bytes() {
  std::array<int, 0x144> bytes{};
  std::size_t unused = 0x100;
  for (int byte = 0; byte < 256; ++byte) {
    const bool visible = (byte > 0x20 && byte < 0x7F) || (byte > 0xA0 && byte != 0xAD);
    bytes.at(static_cast<std::size_t>(byte)) = visible ? byte : -1;
    if (!visible) {
      bytes.at(unused++) = byte;
    }
  }
  return bytes;
}

/// The bytes that a token's `spelling` (valid UTF-8) stands for, if it is spelled that way at all.
inline std::optional<std::string> unspell(std::string_view spelling) {
  static constexpr std::array<int, 0x144> byte_of = spelled_bytes();
  std::string bytes;
  for (std::size_t index = 0; index < spelling.size(); ++index) {
    unsigned code = byte_at(spelling, index);
    if (code >= 0xC0) {
      code = (code - 0xC0) * 64 + byte_at(spelling, ++index) % 64;
    }
    if (code >= byte_of.size() || byte_of[code] < 0) {
      return std::nullopt;
    }
    bytes += static_cast<char>(byte_of[code]);
  }
  return bytes;
}

LOCKSTEP_INLINE std::string spell_byte(int byte) {
  static constexpr std::array<int, 0x144> byte_of = spelled_bytes();
  const auto code = std::find(byte_of.begin(), byte_of.end(), byte) - byte_of.begin();
  if (code < 0x80) {
    return {static_cast<char>(code)};
  }
  return {static_cast<char>(0xC0 + code / 64), static_cast<char>(0x80 + code % 64)};
}

LOCKSTEP_INLINE const std::string& VocabularyBuilder::text_of(const Json& token,
                                                              std::string_view what) const {
  const Json& text = token.is_object() ? member(token, "content") : token;
  if (!text.is_string()) {
    fail(source_, ": ", what, " must be text, but is ", brief(token));
  }
  return text.get_ref<const std::string&>();
}

LOCKSTEP_INLINE std::int32_t VocabularyBuilder::id_of(const std::string& spelling,
                                                      std::string_view user) const {
  const auto found = ids_.find(spelling);
  if (found == ids_.end()) {
    fail(source_, ": ", user, " needs the token \"", excerpt(spelling),
         "\", which is not in the vocabulary");
  }
  return found->second;
}

LOCKSTEP_INLINE void VocabularyBuilder::read_vocabulary(const Json& vocabulary, bool whole_words) {
  if (!vocabulary.is_object() || vocabulary.empty()) {
    fail(source_, ": the vocabulary must map tokens to ids, but is ", brief(vocabulary));
  }
  std::optional<Alphabet>& alphabet = model_.bpe.alphabet;
  if (alphabet && whole_words) {
    alphabet->join_all();
  }
  for (const auto& [spelling, number] : vocabulary.get_ref<const Json::object_t&>()) {
    const std::int32_t id = define(spelling, number);
    if (model_.word_piece) {
      model_.bytes_of[id] = model_.word_piece->add(spelling, id);
      continue;
    }
    const std::optional<std::string> bytes = alphabet ? spelling : unspell(spelling);
    model_.bytes_of[id] = decoded(bytes.value_or(spelling));
    if (alphabet && !spelling.empty() && character_at(spelling, 0) == spelling) {
      alphabet->add(spelling, id);
    } else if (!alphabet && bytes && bytes->size() == 1) {
      model_.bpe.byte_ids[byte_at(*bytes, 0)] = id;
    }
    if (bytes && whole_words) {
      model_.bpe.whole_words[*bytes] = id;
    }
  }
}

LOCKSTEP_INLINE void VocabularyBuilder::read_byte_fallback() {
  for (unsigned byte = 0; byte < model_.bpe.byte_ids.size(); ++byte) {
    if (const auto found = ids_.find(concat('<', hex_byte(byte), '>')); found != ids_.end()) {
      model_.bpe.byte_ids[byte] = found->second;
      model_.bytes_of[found->second] = std::string(1, static_cast<char>(byte));
      fallbacks_.insert(found->second);
    }
  }
}

LOCKSTEP_INLINE void VocabularyBuilder::add_merge(const std::string& left, const std::string& right,
                                                  const std::string& where) {
  const std::int32_t left_id = id_of(left, where);
  const std::int32_t right_id = id_of(right, where);
  if (std::optional<Alphabet>& alphabet = model_.bpe.alphabet) {
    alphabet->join(left, right);
    for (const std::int32_t id : {left_id, right_id}) {
      if (fallbacks_.contains(id) || id == model_.bpe.unknown) {
        alphabet->join_all();
      }
    }
  }
  const std::uint64_t key = BpeModel::pair_key(left_id, right_id);
  model_.bpe.merges[key] = {.rank = model_.bpe.ranks, .result = id_of(left + right, where)};
  ++model_.bpe.ranks;
}

LOCKSTEP_INLINE void VocabularyBuilder::add_merge(std::string_view pair, const std::string& where) {
  const char* const gaps = model_.bpe.alphabet ? " " : " \t";
  std::vector<std::string> halves;
  for (std::size_t end = 0, begin = 0;
       halves.size() < 3 && (begin = pair.find_first_not_of(gaps, end)) != pair.npos;) {
    end = pair.find_first_of(gaps, begin);
    halves.emplace_back(pair.substr(begin, end - begin));
  }
  if (halves.size() != 2) {
    fail(source_, ": ", where, " must be two tokens, but is \"", excerpt(pair), "\"");
  }
  add_merge(halves[0], halves[1], where);
}

LOCKSTEP_INLINE std::int32_t VocabularyBuilder::add_token(const Json& token, const Json& number) {
  const std::string& text = text_of(token, "an added token");
  if (text.empty() || text.size() > AddedTokens::max_bytes) {
    fail(source_, ": an added token has ", text.size(), " bytes, outside the limits of 1 to ",
         AddedTokens::max_bytes);
  }
  const bool strips =
      json_flag(token, "rstrip", false, source_) && !json_flag(token, "normalized", false, source_);
  for (const std::string key : {"single_word", "lstrip", "rstrip"}) {
    if (json_flag(token, key.c_str(), false, source_) && !(strips && key == "rstrip")) {
      refuse_setting(source_, concat(key, " on the added token"), text);
    }
  }
  const std::int32_t id = define(text, number);
  if (added_.try_emplace(id, json_flag(token, "special", false, source_)).second) {
    if (added_.size() > max_added_tokens) {
      fail(source_, " has more added tokens than the limit of ", max_added_tokens);
    }
    if (json_flag(token, "normalized", false, source_)) {
      if (const std::string normal = model_.normalizer.apply(text); !normal.empty()) {
        model_.normalized_added.add(normal, id);
      }
    } else {
      model_.added.add(text, id);
    }
    if (strips) {
      model_.stripping.insert(id);
    }
    if (!fallbacks_.contains(id)) {
      model_.bytes_of[id] = decoded(text);
    }
  }
  return id;
}

LOCKSTEP_INLINE std::int32_t VocabularyBuilder::make_special(const Json& token) {
  const auto known = ids_.find(text_of(token, "a special token"));
  const std::int32_t id = add_token(
      token, known == ids_.end() ? model_.vocabulary : static_cast<std::size_t>(known->second));
  added_[id] = true;
  return id;
}

LOCKSTEP_INLINE std::size_t VocabularyBuilder::unreachable_tokens() const {
  std::unordered_set<std::int32_t> reachable;
  for (const auto& [pair, merge] : model_.bpe.merges) {
    reachable.insert(merge.result);
  }
  std::size_t count = 0;
  for (const auto& [id, bytes] : model_.bytes_of) {
    count += bytes.size() > 1 && !reachable.contains(id) && !added_.contains(id) ? 1 : 0;
  }
  return count;
}

LOCKSTEP_INLINE std::string VocabularyBuilder::decoded(const std::string& text) const {
  return model_.bpe.alphabet ? replace_all(text, space_mark, " ") : text;
}

LOCKSTEP_INLINE std::int32_t VocabularyBuilder::define(const std::string& spelling,
                                                       const Json& number) {
  if (!number.is_number_unsigned() || number.get<std::size_t>() >= max_ids) {
    fail(source_, ": token \"", excerpt(spelling), "\" has id ", brief(number),
         ", not a whole number from 0 below the limit of ", max_ids);
  }
  const auto id = number.get<std::int32_t>();
  const auto [entry, fresh] = ids_.try_emplace(spelling, id);
  if (fresh ? !model_.bytes_of.try_emplace(id).second : entry->second != id) {
    fail(source_, ": token \"", excerpt(spelling), "\" has id ", id, ", but ",
         fresh ? "so has another" : "it also has another");
  }
  model_.vocabulary = std::max(model_.vocabulary, static_cast<std::size_t>(id) + 1);
  return id;
}

}  // namespace lockstep::detail
