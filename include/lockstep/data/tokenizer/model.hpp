#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "lockstep/data/json.hpp"
#include "lockstep/data/tokenizer/added_tokens.hpp"
#include "lockstep/data/tokenizer/bpe.hpp"
#include "lockstep/data/tokenizer/metaspace.hpp"
#include "lockstep/data/tokenizer/normalizer.hpp"
#include "lockstep/data/tokenizer/pre_tokenizer.hpp"
#include "lockstep/data/tokenizer/word_piece.hpp"

namespace lockstep::detail {

struct TokenizerModel {
  AddedTokens added;
  Normalizer normalizer;
  AddedTokens normalized_added;      ///< Added tokens that are matched in normalized text.
  std::set<std::int32_t> stripping;  ///< The added tokens that swallow the white space after them.
  std::optional<PreTokenizer> pre_tokenizer;  ///< Set if the vocabulary is byte-level.
  std::optional<Metaspace> metaspace;         ///< Set if it comes from SentencePiece.
  BpeModel bpe;
  std::optional<WordPiece> word_piece;  ///< If set, it stands for the three above.
  std::unordered_map<std::int32_t, std::string> bytes_of;  ///< Ids may have gaps.
  std::size_t vocabulary = 0;
  std::optional<std::int32_t> first_token;
  std::optional<std::int32_t> end_of_text;
  std::vector<std::int32_t> end_tokens;
  std::map<std::string, std::int32_t> roles;  ///< Special tokens by role, such as "bos_token".
  std::vector<std::filesystem::path> files;

  /// The bytes of a token, or none for an id that is not in use.
  std::string_view spelling(std::int32_t id) const {
    const auto found = bytes_of.find(id);
    return found != bytes_of.end() ? found->second : std::string_view();
  }
};

/// How a byte-level vocabulary spells `byte`.
std::string spell_byte(int byte);

/// Fills a `TokenizerModel` with tokens and merges, and checks that they agree with one another.
class VocabularyBuilder {
 public:
  /// Every token, as the files spell it.
  const std::unordered_map<std::string, std::int32_t>& ids() const { return ids_; }
  /// The added tokens, and whether each is special.
  const std::unordered_map<std::int32_t, bool>& added() const { return added_; }

 protected:
  /// A token is written as a string, or as an object whose `content` is one.
  const std::string& text_of(const Json& token, std::string_view what) const;

  std::int32_t id_of(const std::string& spelling, std::string_view user) const;
  void read_vocabulary(const Json& vocabulary, bool whole_words);

  /// A vocabulary with byte fallback has tokens such as <0x0A>.
  void read_byte_fallback();

  void add_merge(const std::string& left, const std::string& right, const std::string& where);

  /// `pair` is "left right". No spelling contains a space, and no byte-level one contains a tab.
  void add_merge(std::string_view pair, const std::string& where);

  std::int32_t add_token(const Json& token, const Json& number);

  /// A special token that the vocabulary lacks gets the next free id, as in transformers.
  std::int32_t make_special(const Json& token);

  bool has_token(const std::string& spelling) const { return ids_.contains(spelling); }

  /// Counts the tokens that encoding never produces: neither a byte, a merge's result nor added.
  std::size_t unreachable_tokens() const;

  std::string source_;  ///< The file being read, for errors.
  TokenizerModel model_;

 private:
  static constexpr std::size_t max_ids = std::size_t{1} << 24U;
  static constexpr std::size_t max_added_tokens = std::size_t{1} << 14U;

  std::string decoded(const std::string& text) const;
  std::int32_t define(const std::string& spelling, const Json& number);

  std::unordered_map<std::string, std::int32_t> ids_;
  std::unordered_map<std::int32_t, bool> added_;
  std::unordered_set<std::int32_t> fallbacks_;  // The tokens that stand for one byte each.
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/data/tokenizer/model.ipp"
#endif
