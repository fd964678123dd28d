#pragma once

// The part of `TokenizerLoader` that reads BERT's tokenizers.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/tokenizer/files.hpp"
#include "lockstep/data/tokenizer/settings.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE bool TokenizerLoader::is_word_piece(const Json& model) {
  const Json& type = member(model, "type");  // Older files have none.
  return type == "WordPiece" || (type.is_null() && model.contains("max_input_chars_per_word"));
}

LOCKSTEP_INLINE void TokenizerLoader::read_word_piece(const Json& json, const Json& config,
                                                      const std::string& kind) {
  Json normalizer = member(json, "normalizer");
  if (kind.ends_with("Bert") && member(normalizer, "type") == "BertNormalizer") {
    for (const auto& [key, setting] : {std::pair{"do_lower_case", "lowercase"},
                                       {"strip_accents", "strip_accents"},
                                       {"tokenize_chinese_chars", "handle_chinese_chars"}}) {
      if (config.contains(key)) {
        normalizer[setting] = config[key];
      }
    }
  }
  model_.normalizer = Normalizer(normalizer, source_);
  if (const Json& steps = member(json, "pre_tokenizer");
      member(steps, "type") != "BertPreTokenizer") {
    refuse_setting(source_, "WordPiece with the pre_tokenizer", steps);
  }
  refuse_other_decoders(json, {"WordPiece"});
  const Json& model = member(json, "model");
  const Json& limit = member(model, "max_input_chars_per_word");
  if (!limit.is_number_unsigned()) {
    fail(source_, ": max_input_chars_per_word must be a whole number, but is ", brief(limit));
  }
  WordPiece& pieces = model_.word_piece.emplace(
      text_of(member(model, "continuing_subword_prefix"), "continuing_subword_prefix"),
      limit.get<std::size_t>());
  read_vocabulary(member(model, "vocab"), false);
  pieces.set_unknown(id_of(text_of(member(model, "unk_token"), "unk_token"), "unk_token"));
}

LOCKSTEP_INLINE void TokenizerLoader::read_vocab_txt(const Json& config, const std::string& kind) {
  // The file does not say how to cut text into words, so only BERT's classes are accepted.
  if (!kind.empty() && kind != "Bert" && kind != "DistilBert") {
    refuse_setting(source_, "with no tokenizer.json, the tokenizer class", kind);
  }
  source_ = (folder_ / "vocab.txt").string();
  check_json_size(open_regular(source_).size(), source_);
  const std::string text = TextReader(open_regular(source_)).read_rest();
  Json vocabulary = Json::object();
  for (std::size_t begin = 0, id = 0; begin < text.size(); ++id) {
    const std::size_t end = std::min(text.find_first_of("\r\n", begin), text.size());
    std::string token = text.substr(begin, end - begin);
    token.erase(token.find_last_not_of(" \t") + 1);
    if (!token.empty()) {
      vocabulary[token] = id;  // As in transformers, a token that repeats has its last id.
    }
    begin = end + 1;
  }
  const Json& unknown = member(config, "unk_token");
  read_word_piece({{"normalizer", {{"type", "BertNormalizer"}}},
                   {"pre_tokenizer", {{"type", "BertPreTokenizer"}}},
                   {"model",
                    {{"vocab", std::move(vocabulary)},
                     {"unk_token", unknown.is_null() ? Json("[UNK]") : unknown},
                     {"continuing_subword_prefix", "##"},
                     {"max_input_chars_per_word", 100U}}}},
                  config, "Bert");
  const Json added = read_if_present("added_tokens.json");
  for (auto entry = added.begin(); entry != added.end(); ++entry) {
    const Json& listed = member(member(config, "added_tokens_decoder"), entry->dump().c_str());
    add_token(listed.is_null() ? Json{{"content", entry.key()}, {"normalized", true}} : listed,
              *entry);
  }
}

LOCKSTEP_INLINE void TokenizerLoader::name_bert_tokens() {
  for (const auto& [role, usual] : {std::pair{"unk_token", "[UNK]"},
                                    {"sep_token", "[SEP]"},
                                    {"pad_token", "[PAD]"},
                                    {"cls_token", "[CLS]"},
                                    {"mask_token", "[MASK]"}}) {
    if (!model_.roles.contains(role) && has_token(usual)) {
      model_.roles[role] = make_special(usual);
    }
  }
  const auto id_for = [&](const char* role) {
    const auto found = model_.roles.find(role);
    return found == model_.roles.end() ? std::nullopt : std::optional(found->second);
  };
  if (!model_.first_token) {
    model_.first_token = id_for("cls_token");
  }
  model_.end_of_text = id_for("sep_token");
}

}  // namespace lockstep::detail
