#pragma once

// Reads a Hugging Face folder's tokenizer. Every setting that would change the ids is either
// honoured or refused by name.

#include <algorithm>
#include <array>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <unordered_set>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/data/added_tokens.hpp"
#include "lockstep/data/bpe.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/data/pre_tokenizer.hpp"
#include "lockstep/data/text_reader.hpp"

namespace lockstep::detail {

struct TokenizerModel {
  std::optional<PreTokenizer> pre_tokenizer;
  AddedTokens added;
  BpeModel bpe;
  std::unordered_map<std::int32_t, std::string> bytes_of;  ///< Ids may have gaps.
  std::size_t vocabulary = 0;
  std::optional<std::int32_t> end_of_text;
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

class TokenizerLoader {
 public:
  static constexpr std::size_t max_ids = std::size_t{1} << 24U;
  static constexpr std::size_t max_added_tokens = std::size_t{1} << 14U;

  static TokenizerModel load(const std::filesystem::path& folder) {
    TokenizerLoader loader(folder);
    return std::move(loader.model_);
  }

 private:
  explicit TokenizerLoader(const std::filesystem::path& folder) : folder_(folder) {
    for (const char* name :
         {"tokenizer.json", "vocab.json", "merges.txt", "tokenizer_config.json",
          "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"}) {
      if (is_present(folder / name)) {
        model_.files.push_back(folder / name);
      }
    }
    const Json config = read_if_present("tokenizer_config.json");
    if (json_flag(config, "split_special_tokens", false, source_)) {
      refuse_setting(source_, "split_special_tokens", true);
    }
    if (is_present(folder / "tokenizer.json")) {
      read_tokenizer_json();
    } else if (is_present(folder / "vocab.json")) {
      read_vocab_and_merges(config);
    } else {
      fail(folder.string(), is_folder(folder) ? "" : " is not a folder, so it",
           " has no tokenizer.json, and no vocab.json with merges.txt",
           is_present(folder / "tokenizer.model") ? ". SentencePiece models are not supported."
                                                  : "");
    }
    source_ = (folder / "tokenizer_config.json").string();
    const Json& listed = member(config, "added_tokens_decoder");
    for (auto entry = listed.begin(); listed.is_object() && entry != listed.end(); ++entry) {
      add_token(*entry, parse_json(entry.key(), source_ + ": an added token's id"));
    }
    name_special_tokens(config);
    name_special_tokens(read_if_present("special_tokens_map.json"));
    for (const char* usual : {"<|endoftext|>", "<|end_of_text|>"}) {
      if (!model_.end_of_text && ids_.contains(usual)) {
        model_.end_of_text = make_special(usual);
      }
    }
  }

  Json read(const char* name) {
    source_ = (folder_ / name).string();
    return read_json(folder_ / name);
  }

  Json read_if_present(const char* name) {
    return is_present(folder_ / name) ? read(name) : Json::object();
  }

  void read_tokenizer_json() {
    const Json json = read("tokenizer.json");
    const Json& bpe = member(json, "model");
    refuse_other_kinds(json, bpe);
    model_.pre_tokenizer.emplace(member(json, "pre_tokenizer"), source_);
    read_vocabulary(member(bpe, "vocab"), json_flag(bpe, "ignore_merges", false, source_));
    if (const Json& unknown = member(bpe, "unk_token"); !unknown.is_null()) {
      model_.bpe.unknown = id_of(text_of(unknown, "unk_token"), "unk_token");
    }
    for (const Json& merge : list_of(bpe, "merges")) {
      const std::string where = "merge " + std::to_string(model_.bpe.ranks + 1);
      if (merge.is_array() && merge.size() == 2) {
        add_merge(text_of(merge[0], where), text_of(merge[1], where), where);
      } else {
        add_merge(text_of(merge, where), where);
      }
    }
    if (!member(json, "added_tokens").is_null()) {
      for (const Json& token : list_of(json, "added_tokens")) {
        add_token(token, member(token, "id"));
      }
    }
  }

  void refuse_other_kinds(const Json& json, const Json& bpe) const {
    if (const Json& type = member(bpe, "type");
        !bpe.is_object() || (!type.is_null() && type != "BPE")) {
      refuse_setting(source_, "model", bpe);
    }
    const Json& normalizer = member(json, "normalizer");
    if (!normalizer.is_null() && member(normalizer, "normalizers") != Json::array()) {
      refuse_setting(source_, "normalizer", normalizer);
    }
    if (const Json& decoder = member(json, "decoder");
        !decoder.is_null() && member(decoder, "type") != "ByteLevel") {
      refuse_setting(source_, "decoder", decoder);
    }
    for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix",
                            "byte_fallback", "fuse_unk"}) {
      const Json& value = member(bpe, key);
      const bool off = value.is_null() || value == false || value == 0 || value == Json("");
      if (!off) {
        refuse_setting(source_, key, value);
      }
    }
  }

  void read_vocab_and_merges(const Json& config) {
    Json byte_level = Json::object();
    byte_level["type"] = "ByteLevel";
    byte_level["add_prefix_space"] = json_flag(config, "add_prefix_space", false, source_);
    model_.pre_tokenizer.emplace(byte_level, source_);
    // These two files do not say how to cut words, so the class must be one that cuts as GPT-2's.
    if (const Json& kind = member(config, "tokenizer_class");
        !kind.is_null() && kind != "GPT2Tokenizer" && kind != "GPT2TokenizerFast") {
      refuse_setting(source_, "with no tokenizer.json, tokenizer_class", kind);
    }
    read_vocabulary(read("vocab.json"), false);

    File file = open_regular(folder_ / "merges.txt");
    source_ = file.name();
    if (file.size() > max_json_bytes) {
      fail(source_, " has ", file.size(), " bytes, past the limit of ", max_json_bytes);
    }
    TextReader reader(std::move(file));
    for_each_line(reader, "", max_json_bytes, [&](std::string_view line, std::size_t number) {
      if (!line.starts_with("#version")) {
        add_merge(line, "line " + std::to_string(number));
      }
    });
    const Json added = read_if_present("added_tokens.json");
    for (auto entry = added.begin(); entry != added.end(); ++entry) {
      add_token(entry.key(), *entry);
    }
  }

  const Json& list_of(const Json& object, const char* key) const {
    const Json& list = member(object, key);
    if (!list.is_array()) {
      fail(source_, ": ", key, " must be a list, but is ", brief(list));
    }
    return list;
  }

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

  void read_vocabulary(const Json& vocabulary, bool whole_words) {
    if (!vocabulary.is_object() || vocabulary.empty()) {
      fail(source_, ": the vocabulary must map tokens to ids, but is ", brief(vocabulary));
    }
    for (const auto& [spelling, number] : vocabulary.get_ref<const Json::object_t&>()) {
      const std::int32_t id = define(spelling, number);
      const std::optional<std::string> bytes = unspell(spelling);
      model_.bytes_of[id] = bytes.value_or(spelling);
      if (bytes && bytes->size() == 1) {
        model_.bpe.byte_ids[byte_at(*bytes, 0)] = id;
      }
      if (bytes && whole_words) {
        model_.bpe.whole_words[*bytes] = id;
      }
    }
  }

  void add_merge(const std::string& left, const std::string& right, const std::string& where) {
    const std::int32_t left_id = id_of(left, where);
    const std::uint64_t key = BpeModel::pair_key(left_id, id_of(right, where));
    model_.bpe.merges[key] = {.rank = model_.bpe.ranks, .result = id_of(left + right, where)};
    ++model_.bpe.ranks;
  }

  /// `pair` is "left right". No token has a space or a tab in its spelling.
  void add_merge(std::string_view pair, const std::string& where) {
    std::vector<std::string> halves;
    for (std::size_t end = 0, begin = 0;
         halves.size() < 3 && (begin = pair.find_first_not_of(" \t", end)) != pair.npos;) {
      end = pair.find_first_of(" \t", begin);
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
    if (added_.insert(id).second) {
      if (added_.size() > max_added_tokens) {
        fail(source_, " has more added tokens than the limit of ", max_added_tokens);
      }
      model_.added.add(text, id, json_flag(token, "normalized", false, source_));
      model_.bytes_of[id] = text;
    }
    return id;
  }

  /// A special token that the vocabulary lacks gets the next free id, as in transformers.
  std::int32_t make_special(const Json& token) {
    const auto known = ids_.find(text_of(token, "a special token"));
    return add_token(
        token, known == ids_.end() ? model_.vocabulary : static_cast<std::size_t>(known->second));
  }

  void name_special_tokens(const Json& settings) {
    for (const char* role : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                             "cls_token", "mask_token"}) {
      if (const Json& token = member(settings, role); !token.is_null() && token != Json("")) {
        const std::int32_t id = make_special(token);
        if (!model_.end_of_text && std::string_view(role) == "eos_token") {
          model_.end_of_text = id;
        }
      }
    }
    for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
      for (const Json& token : member(settings, key)) {
        make_special(token);
      }
    }
  }

  std::filesystem::path folder_;
  std::string source_;  // The file being read.
  std::unordered_map<std::string, std::int32_t> ids_;
  std::unordered_set<std::int32_t> added_;
  TokenizerModel model_;
};

}  // namespace lockstep::detail
