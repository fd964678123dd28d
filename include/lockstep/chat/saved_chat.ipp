#pragma once

#include <algorithm>

#include "lockstep/chat/chat_format.hpp"
#include "lockstep/chat/saved_chat.hpp"
#include "lockstep/chat/template_source.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"

namespace lockstep::detail {

LOCKSTEP_INLINE Json settings_in(const std::filesystem::path& folder,
                                 const std::filesystem::path& base, const char* name) {
  for (const std::filesystem::path& place : {folder, base}) {
    if (!place.empty() && is_present(place / name)) {
      Json settings = read_json(place / name);
      if (!settings.is_object()) {
        fail((place / name).string(), " must hold a JSON object, but holds ", brief(settings));
      }
      return settings;
    }
  }
  return Json::object();
}

LOCKSTEP_INLINE SavedChat::Files SavedChat::files(
    const std::filesystem::path& folder, const std::filesystem::path& base,
    const std::optional<Tokenizer>& tokenizer, const std::optional<ChatTemplate>& chat_template) {
  SavedChat saved(folder, base);
  if (chat_template) {
    saved.save_templates(*chat_template);
  }
  if (tokenizer) {
    saved.save_end_tokens(*tokenizer, chat_template);
  }
  if (saved.tokenizer_config_ != settings_in(folder, {}, "tokenizer_config.json")) {
    saved.save("tokenizer_config.json", saved.tokenizer_config_);
  }
  return std::move(saved.files_);
}

LOCKSTEP_INLINE void SavedChat::save_templates(const ChatTemplate& chosen) {
  for (const auto& [name, source] : folder_templates(folder_, tokenizer_config_)) {
    files_[template_file(name)] = name == "tool_use" ? chosen.source() : source;
  }
  files_[template_file("default")] = chosen.source();
  if (const ChatTemplate* other = chosen.for_tools()) {
    files_[template_file("tool_use")] = other->source();
  }
  if (const char* const twin = "additional_chat_templates/default.jinja";
      !folder_.empty() && is_present(folder_ / twin)) {
    files_[twin] = chosen.source();
  }
  if (!folder_.empty() && is_present(folder_ / "chat_template.json")) {  // A processor prefers it.
    save("chat_template.json", {{"chat_template", chosen.source()}});
  }
  // Older readers know only this key.
  if (const Json& old = member(tokenizer_config_, "chat_template");
      !old.is_null() && old != Json(chosen.source())) {
    tokenizer_config_["chat_template"] = chosen.source();
  }
}

LOCKSTEP_INLINE void SavedChat::save_end_tokens(const Tokenizer& tokenizer,
                                                const std::optional<ChatTemplate>& chat_template) {
  const ChatFormat format(tokenizer, chat_template);
  const std::optional<std::int32_t> end =
      chat_template ? format.end_of_turn() : tokenizer.end_of_text();
  if (!end) {
    return;
  }
  save_generation_config(*end, format.end_tokens());
  // PEFT takes the base's generation_config.json, so its users stop at the tokenizer's EOS. That
  // can change only if the template does not write it.
  const std::vector<std::int32_t>& known = tokenizer.end_tokens();
  if (std::count(known.begin(), known.end(), *end) == 0 && !names_eos(*chat_template)) {
    const std::string spelling = tokenizer.decode({&*end, 1});
    tokenizer_config_["eos_token"] = spelling;
    if (Json map = settings_in(folder_, {}, "special_tokens_map.json"); map.contains("eos_token")) {
      map["eos_token"] = spelling;
      save("special_tokens_map.json", map);
    }
  }
}

LOCKSTEP_INLINE bool SavedChat::names_eos(const ChatTemplate& chat_template) {
  const ChatTemplate* other = chat_template.for_tools();
  return chat_template.source().find("eos_token") != std::string::npos ||
         (other != nullptr && names_eos(*other));
}

LOCKSTEP_INLINE void SavedChat::save_generation_config(std::int32_t end,
                                                       const std::vector<std::int32_t>& ends) {
  Json settings = settings_in(folder_, base_, "generation_config.json");
  if (settings.empty()) {
    const Json config = settings_in(folder_, base_, "config.json");
    for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
      if (!member(config, key).is_null()) {
        settings[key] = config[key];
      }
    }
  }
  const Json& listed = member(settings, "eos_token_id");  // One id iterates as a list of itself.
  if (std::find(listed.begin(), listed.end(), Json(end)) != listed.end()) {
    return;
  }
  std::vector<std::int32_t> ids = ends;
  std::erase(ids, end);
  ids.insert(ids.begin(), end);
  settings["eos_token_id"] = ids;
  settings.erase("_from_model_config");  // With it, config.json may win.
  save("generation_config.json", settings);
}

}  // namespace lockstep::detail
