#pragma once

// Reads a Hugging Face folder's tokenizer. Every setting that would change the ids is either
// honoured or refused by name.

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>
#include <utility>

#include "lockstep/core/error.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/data/pre_tokenizer.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/tokenizer_model.hpp"

namespace lockstep::detail {

class TokenizerLoader : VocabularyBuilder {
 public:
  static TokenizerModel load(const std::filesystem::path& folder) {
    TokenizerLoader loader(folder);
    return std::move(loader.model_);
  }

 private:
  /// Some vocabularies are padded with a few.
  static constexpr std::size_t max_unreachable_tokens = 256;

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
    const bool whole = is_present(folder / "tokenizer.json");
    if (whole) {
      read_tokenizer_json(config);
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
      if (has_token(usual)) {
        const std::int32_t id = make_special(usual);
        model_.end_of_text = model_.end_of_text.value_or(id);
      }
    }
    // Half a merges.txt is still well formed, and would quietly give other ids.
    if (!whole && unreachable_tokens() > max_unreachable_tokens) {
      fail((folder / "merges.txt").string(), " is truncated or belongs to another vocab.json: its ",
           model_.bpe.ranks, " merges leave ", unreachable_tokens(), " tokens unmade");
    }
  }

  Json read(const char* name) {
    source_ = (folder_ / name).string();
    return read_json(folder_ / name);
  }

  Json read_if_present(const char* name) {
    return is_present(folder_ / name) ? read(name) : Json::object();
  }

  void read_tokenizer_json(const Json& config) {
    const Json json = read("tokenizer.json");
    const Json& bpe = member(json, "model");
    refuse_other_kinds(json, bpe);
    Json pre_tokenizer = member(json, "pre_tokenizer");
    if (const Json& prefix = member(config, "add_prefix_space");
        prefix.is_boolean() && member(pre_tokenizer, "type") == "ByteLevel") {
      pre_tokenizer["add_prefix_space"] = prefix;  // The config wins, as in transformers.
    }
    model_.pre_tokenizer.emplace(pre_tokenizer, source_);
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
    if (file.size() == 0 || file.size() > max_json_bytes) {
      fail(source_, " has ", file.size(), " bytes, outside the limits of 1 to ", max_json_bytes);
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
};

}  // namespace lockstep::detail
