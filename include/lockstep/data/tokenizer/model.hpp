#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/data/tokenizer/added_tokens.hpp"
#include "lockstep/data/tokenizer/bpe.hpp"
#include "lockstep/data/tokenizer/metaspace.hpp"
#include "lockstep/data/tokenizer/normalizer.hpp"
#include "lockstep/data/tokenizer/pre_tokenizer.hpp"

namespace lockstep::detail {

struct TokenizerModel {
  AddedTokens added;
  Normalizer normalizer;
  AddedTokens normalized_added;               ///< Added tokens that are matched in normalized text.
  std::optional<PreTokenizer> pre_tokenizer;  ///< Set if the vocabulary is byte-level.
  std::optional<Metaspace> metaspace;         ///< Set if it is not.
  BpeModel bpe;
  std::unordered_map<std::int32_t, std::string> bytes_of;  ///< Ids may have gaps.
  std::size_t vocabulary = 0;
  std::optional<std::int32_t> first_token;
  std::optional<std::int32_t> end_of_text;
  std::vector<std::int32_t> end_tokens;
  std::map<std::string, std::int32_t> roles;  ///< Special tokens by role, such as "bos_token".
  std::vector<std::filesystem::path> files;
};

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

/// How a byte-level vocabulary spells `byte`.
inline std::string spell_byte(int byte) {
  static constexpr std::array<int, 0x144> byte_of = spelled_bytes();
  const auto code = std::find(byte_of.begin(), byte_of.end(), byte) - byte_of.begin();
  if (code < 0x80) {
    return {static_cast<char>(code)};
  }
  return {static_cast<char>(0xC0 + code / 64), static_cast<char>(0x80 + code % 64)};
}

/// Fills a `TokenizerModel` with tokens and merges, and checks that they agree with one another.
class VocabularyBuilder {
 public:
  /// Every token, as the files spell it.
  const std::unordered_map<std::string, std::int32_t>& ids() const { return ids_; }
  /// The added tokens, and whether each is special.
  const std::unordered_map<std::int32_t, bool>& added() const { return added_; }

 protected:
  /// A token is written as a string, or as an object whose `content` is one.
  const std::string& text_of(const Json& token, std::string_view what) const {
    const Json& text = token.is_object() ? member(token, "content") : token;
    if (!text.is_string()) {
      fail(source_, ": ", what, " must be text, but is ", brief(token));
    }
    return text.get_ref<const std::string&>();
  }

  std::int32_t id_of(const std::string& spelling, std::string_view user) const {
    const auto found = ids_.find(spelling);
    if (found == ids_.end()) {
      fail(source_, ": ", user, " needs the token \"", excerpt(spelling),
           "\", which is not in the vocabulary");
    }
    return found->second;
  }

  void read_vocabulary(const Json& vocabulary, bool whole_words) {
    if (!vocabulary.is_object() || vocabulary.empty()) {
      fail(source_, ": the vocabulary must map tokens to ids, but is ", brief(vocabulary));
    }
    std::optional<Alphabet>& alphabet = model_.bpe.alphabet;
    if (alphabet && whole_words) {
      alphabet->join_all();
    }
    for (const auto& [spelling, number] : vocabulary.get_ref<const Json::object_t&>()) {
      const std::int32_t id = define(spelling, number);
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

  /// A vocabulary with byte fallback has tokens such as <0x0A>.
  void read_byte_fallback() {
    for (unsigned byte = 0; byte < model_.bpe.byte_ids.size(); ++byte) {
      if (const auto found = ids_.find(concat('<', hex_byte(byte), '>')); found != ids_.end()) {
        model_.bpe.byte_ids[byte] = found->second;
        model_.bytes_of[found->second] = std::string(1, static_cast<char>(byte));
        fallbacks_.insert(found->second);
      }
    }
  }

  void add_merge(const std::string& left, const std::string& right, const std::string& where) {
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

  /// `pair` is "left right". No spelling contains a space, and no byte-level one contains a tab.
  void add_merge(std::string_view pair, const std::string& where) {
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

  std::int32_t add_token(const Json& token, const Json& number) {
    const std::string& text = text_of(token, "an added token");
    if (text.empty() || text.size() > AddedTokens::max_bytes) {
      fail(source_, ": an added token has ", text.size(), " bytes, outside the limits of 1 to ",
           AddedTokens::max_bytes);
    }
    for (const char* key : {"single_word", "lstrip", "rstrip"}) {
      if (json_flag(token, key, false, source_)) {
        refuse_setting(source_, concat(key, " on the added token"), text);
      }
    }
    const std::int32_t id = define(text, number);
    if (added_.try_emplace(id, json_flag(token, "special", false, source_)).second) {
      if (added_.size() > max_added_tokens) {
        fail(source_, " has more added tokens than the limit of ", max_added_tokens);
      }
      if (json_flag(token, "normalized", false, source_)) {
        model_.normalized_added.add(model_.normalizer.apply(text), id);
      } else {
        model_.added.add(text, id);
      }
      if (!fallbacks_.contains(id)) {
        model_.bytes_of[id] = decoded(text);
      }
    }
    return id;
  }

  /// A special token that the vocabulary lacks gets the next free id, as in transformers.
  std::int32_t make_special(const Json& token) {
    const auto known = ids_.find(text_of(token, "a special token"));
    const std::int32_t id = add_token(
        token, known == ids_.end() ? model_.vocabulary : static_cast<std::size_t>(known->second));
    added_[id] = true;
    return id;
  }

  bool has_token(const std::string& spelling) const { return ids_.contains(spelling); }

  /// Counts the tokens that encoding never produces: neither a byte, a merge's result nor added.
  std::size_t unreachable_tokens() const {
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

  std::string source_;  ///< The file being read, for errors.
  TokenizerModel model_;

 private:
  static constexpr std::size_t max_ids = std::size_t{1} << 24U;
  static constexpr std::size_t max_added_tokens = std::size_t{1} << 14U;

  std::string decoded(const std::string& text) const {
    return model_.bpe.alphabet ? replace_all(text, space_mark, " ") : text;
  }

  std::int32_t define(const std::string& spelling, const Json& number) {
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

  std::unordered_map<std::string, std::int32_t> ids_;
  std::unordered_map<std::int32_t, bool> added_;
  std::unordered_set<std::int32_t> fallbacks_;  // The tokens that stand for one byte each.
};

}  // namespace lockstep::detail
