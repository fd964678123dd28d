#pragma once

#include <algorithm>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <utility>
#include <vector>

#include "lockstep/core/error.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/text_reader.hpp"
#include "lockstep/data/tokenizer/files.hpp"
#include "lockstep/data/tokenizer/pre_tokenizer.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE TokenizerModel TokenizerLoader::load(const std::filesystem::path& folder,
                                                     const std::filesystem::path& base) {
  TokenizerLoader loader(folder, base);
  return std::move(loader.model_);
}

LOCKSTEP_INLINE TokenizerLoader::TokenizerLoader(const std::filesystem::path& folder,
                                                 std::filesystem::path base)
    : folder_(folder), base_(std::move(base)) {
  for (const char* name :
       {"tokenizer.json", "vocab.json", "merges.txt", "vocab.txt", "tokenizer_config.json",
        "special_tokens_map.json", "added_tokens.json", "chat_template.jinja"}) {
    if (is_present(folder / name)) {
      model_.files.push_back(folder / name);
    }
  }
  Json model_config = read_if_present("config.json");
  if (const Json text = member(model_config, "text_config"); text.is_object()) {
    model_config["model_type"] = member(text, "model_type");
    if (member(model_config, "eos_token_id").is_null()) {
      model_config["eos_token_id"] = member(text, "eos_token_id");
    }
  }
  const Json config = read_if_present("tokenizer_config.json");
  if (json_flag(config, "split_special_tokens", false, source_)) {
    refuse_setting(source_, "split_special_tokens", true);
  }
  const bool whole = is_present(folder / "tokenizer.json");
  if (whole) {
    read_tokenizer_json(config, class_of(config, model_config));
  } else if (is_present(folder / "vocab.json")) {
    read_vocab_and_merges(config);
  } else if (is_present(folder / "vocab.txt")) {
    read_vocab_txt(config, class_of(config, model_config));
  } else {
    fail(folder.string(), is_folder(folder) ? "" : " is not a folder, so it",
         " has no tokenizer.json, no vocab.json with merges.txt, and no vocab.txt",
         is_present(folder / "tokenizer.model")
             ? ". To convert its SentencePiece tokenizer.model, load it in transformers and save "
               "it again."
             : "");
  }
  source_ = (folder / "tokenizer_config.json").string();
  const Json& listed = member(config, "added_tokens_decoder");
  for (auto entry = listed.begin(); listed.is_object() && entry != listed.end(); ++entry) {
    add_token(*entry, parse_json(entry.key(), source_ + ": an added token's id"));
  }
  name_special_tokens(config, false);
  name_special_tokens(read_if_present("special_tokens_map.json"), listed.is_null());
  if (model_.word_piece) {
    name_bert_tokens();
  } else if (!whole && json_flag(config, "add_bos_token", false, source_)) {
    model_.first_token = model_.roles.contains("bos_token")
                             ? model_.roles["bos_token"]
                             : id_of("<|endoftext|>", "add_bos_token");
  }
  find_end_tokens(model_config);
  // A truncated merges.txt is still well formed, and would silently give other ids.
  if (!whole && !model_.word_piece && unreachable_tokens() > max_unreachable_tokens) {
    fail((folder / "merges.txt").string(), " is truncated or belongs to another vocab.json: its ",
         model_.bpe.ranks, " merges leave ", unreachable_tokens(), " tokens unmade");
  }
}

LOCKSTEP_INLINE std::string TokenizerLoader::class_of(const Json& config,
                                                      const Json& model_config) {
  const Json& type = member(model_config, "model_type");
  if (type == "phi3" || type == "mistral") {
    return "";  // transformers takes their tokenizer.json as it is, whatever class they name.
  }
  for (const Json* file : {&config, &model_config}) {
    if (const Json& name = member(*file, "tokenizer_class"); name.is_string()) {
      return replace_all(replace_all(name.get<std::string>(), "Fast", ""), "Tokenizer", "");
    }
  }
  return type == "gpt2" ? "GPT2" : (type == "bert" || type == "distilbert" ? "Bert" : "");
}

LOCKSTEP_INLINE Json TokenizerLoader::read(const char* name) {
  source_ = path_of(name).string();
  return read_json(path_of(name));
}

LOCKSTEP_INLINE Json TokenizerLoader::read_if_present(const char* name) {
  return is_present(path_of(name)) ? read(name) : Json::object();
}

LOCKSTEP_INLINE void TokenizerLoader::read_tokenizer_json(const Json& config,
                                                          const std::string& kind) {
  const Json json = read("tokenizer.json");
  if (is_word_piece(member(json, "model"))) {
    read_word_piece(json, config, kind);
  } else {
    read_bpe(json, config, kind);
  }
  if (!member(json, "added_tokens").is_null()) {
    for (const Json& token : list_of(json, "added_tokens")) {
      add_token(token, member(token, "id"));
    }
  }
  read_first_token(member(json, "post_processor"));
}

LOCKSTEP_INLINE void TokenizerLoader::read_bpe(const Json& json, const Json& config,
                                               const std::string& kind) {
  const Json& bpe = member(json, "model");
  if (const Json& type = member(bpe, "type");
      !bpe.is_object() || (!type.is_null() && type != "BPE")) {
    refuse_setting(source_, "model", bpe);
  }
  if (PreTokenizer::is_byte_level(member(json, "pre_tokenizer"), source_)) {
    read_byte_level_steps(json, config, kind);
  } else {
    read_metaspace_steps(json, config, kind);
  }
  if (model_.normalizer.is_berts()) {
    refuse_setting(source_, "BPE with the normalizer", member(json, "normalizer"));
  }
  refuse_if_on(bpe, {"dropout", "continuing_subword_prefix", "end_of_word_suffix"});
  read_vocabulary(member(bpe, "vocab"), json_flag(bpe, "ignore_merges", false, source_));
  if (model_.metaspace && json_flag(bpe, "byte_fallback", false, source_)) {
    read_byte_fallback();
  }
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
}

LOCKSTEP_INLINE void TokenizerLoader::read_byte_level_steps(const Json& json, const Json& config,
                                                            const std::string& kind) {
  model_.normalizer = Normalizer(member(json, "normalizer"), source_);
  Json steps = member(json, "pre_tokenizer");
  if (const Json& prefix = member(config, "add_prefix_space");
      member(steps, "type") == "ByteLevel" && (prefix.is_boolean() || kind == "GPT2")) {
    steps["add_prefix_space"] = prefix == true;
  }
  model_.pre_tokenizer.emplace(steps, source_);
  refuse_other_decoders(json, {"ByteLevel"});
  refuse_if_on(member(json, "model"), {"byte_fallback", "fuse_unk"});
}

LOCKSTEP_INLINE void TokenizerLoader::read_metaspace_steps(const Json& json, const Json& config,
                                                           const std::string& kind) {
  Json steps = member(json, "pre_tokenizer");
  if (kind == "Llama") {
    const char* const scheme = json_flag(config, "legacy", false, source_) ? "always" : "first";
    const bool prefix = json_flag(config, "add_prefix_space", true, source_);
    steps = {{"type", "Metaspace"},
             {"replacement", space_mark},
             {"prepend_scheme", prefix ? scheme : "never"},
             {"split", false}};
  } else {
    model_.normalizer = Normalizer(member(json, "normalizer"), source_);
  }
  model_.metaspace.emplace(steps, model_.normalizer, source_);
  refuse_other_decoders(json, {"Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"});
  model_.bpe.alphabet.emplace();
  model_.bpe.fuse_unknown = json_flag(member(json, "model"), "fuse_unk", false, source_);
}

LOCKSTEP_INLINE void TokenizerLoader::refuse_other_decoders(
    const Json& json, std::initializer_list<const char*> known) const {
  for (const Json& step : steps_of(member(json, "decoder"), "decoders", source_)) {
    if (std::find(known.begin(), known.end(), member(step, "type")) == known.end()) {
      refuse_setting(source_, "decoder", step);
    }
  }
}

LOCKSTEP_INLINE void TokenizerLoader::refuse_if_on(const Json& bpe,
                                                   std::initializer_list<const char*> keys) const {
  for (const char* key : keys) {
    const Json& value = member(bpe, key);
    const bool off = value.is_null() || value == false || value == 0 || value == Json("");
    if (!off) {
      refuse_setting(source_, key, value);
    }
  }
}

LOCKSTEP_INLINE void TokenizerLoader::read_first_token(const Json& post_processor) {
  const auto take = [&](const Json& id) {
    if (model_.first_token || !is_token(id)) {
      refuse_setting(source_, model_.first_token ? "a second first token" : "first token", id);
    }
    model_.first_token = id.get<std::int32_t>();
  };
  for (const Json& step : steps_of(post_processor, "processors", source_)) {
    if (const Json& cls = member(step, "cls"); cls.is_array() && cls.size() == 2) {
      take(cls[1]);
    }
    for (const Json& piece : member(step, "single")) {
      if (!piece.contains("SpecialToken")) {
        break;
      }
      const std::string& name = text_of(member(member(piece, "SpecialToken"), "id"), "a token");
      for (const Json& id : member(member(member(step, "special_tokens"), name.c_str()), "ids")) {
        take(id);
      }
    }
  }
}

LOCKSTEP_INLINE bool TokenizerLoader::is_token(const Json& id) const {
  return id.is_number_unsigned() && id.get<std::size_t>() < model_.vocabulary;
}

LOCKSTEP_INLINE void TokenizerLoader::read_vocab_and_merges(const Json& config) {
  Json byte_level = Json::object();
  byte_level["type"] = "ByteLevel";
  byte_level["add_prefix_space"] = json_flag(config, "add_prefix_space", false, source_);
  model_.pre_tokenizer.emplace(byte_level, source_);
  // These two files do not define a pre-tokenizer, so only GPT-2's class is accepted.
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
  const std::string text = TextReader(std::move(file)).read_rest();
  for (std::size_t begin = 0, number = 1; begin < text.size(); ++number) {
    const std::size_t end = std::min(text.find_first_of("\r\n", begin), text.size());
    const std::string_view line = std::string_view(text).substr(begin, end - begin);
    if (line.find_first_not_of(" \t") != line.npos && !line.starts_with("#version")) {
      add_merge(line, "line " + std::to_string(number));
    }
    begin = end + 1;
  }
  const Json added = read_if_present("added_tokens.json");
  for (auto entry = added.begin(); entry != added.end(); ++entry) {
    add_token(entry.key(), *entry);
  }
}

LOCKSTEP_INLINE const Json& TokenizerLoader::list_of(const Json& object, const char* key) const {
  const Json& list = member(object, key);
  if (!list.is_array()) {
    fail(source_, ": ", key, " must be a list, but is ", brief(list));
  }
  return list;
}

LOCKSTEP_INLINE void TokenizerLoader::name_special_tokens(const Json& settings, bool overrides) {
  for (const char* role : {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token",
                           "cls_token", "mask_token"}) {
    if (const Json& token = member(settings, role); !token.is_null() && token != Json("")) {
      const std::int32_t id = make_special(token);
      if (overrides || !model_.roles.contains(role)) {
        model_.roles[role] = id;
      }
    }
  }
  for (const char* key : {"additional_special_tokens", "extra_special_tokens"}) {
    for (const Json& token : member(settings, key)) {
      make_special(token);
    }
  }
}

LOCKSTEP_INLINE void TokenizerLoader::find_end_tokens(const Json& model_config) {
  if (const auto named = model_.roles.find("eos_token"); named != model_.roles.end()) {
    model_.end_of_text = model_.end_of_text.value_or(named->second);
  }
  for (const char* usual : {"<|endoftext|>", "<|end_of_text|>"}) {
    if (has_token(usual)) {
      const std::int32_t id = make_special(usual);
      model_.end_of_text = model_.end_of_text.value_or(id);
    }
  }
  if (model_.end_of_text) {
    model_.end_tokens.push_back(*model_.end_of_text);
  }
  add_end_tokens(model_config, "config.json");
  add_end_tokens(read_if_present("generation_config.json"), "generation_config.json");
  if (!model_.end_tokens.empty()) {
    model_.end_of_text = model_.end_tokens.front();
  }
}

LOCKSTEP_INLINE void TokenizerLoader::add_end_tokens(const Json& settings, const char* file) {
  const Json& named = member(settings, "eos_token_id");
  std::vector<std::int32_t>& ends = model_.end_tokens;
  for (const Json& id : named) {  // One id iterates as a list of itself, and null as none.
    if (!id.is_number_integer()) {
      fail(path_of(file).string(), ": eos_token_id is ", brief(named),
           ", but it must be an id or a list of ids");
    }
    if (is_token(id) && std::count(ends.begin(), ends.end(), id.get<std::int32_t>()) == 0) {
      ends.push_back(id.get<std::int32_t>());
    }
  }
}

LOCKSTEP_INLINE std::filesystem::path TokenizerLoader::path_of(std::string_view name) const {
  const bool of_model = name == "config.json" || name == "generation_config.json";
  return (of_model && !base_.empty() && !is_present(folder_ / name) ? base_ : folder_) / name;
}

}  // namespace lockstep::detail
