#pragma once

// The files with which a model's folder tells other tools how to prompt it, and when to stop.

#include <cstdint>
#include <filesystem>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/data/json.hpp"
#include "lockstep/data/tokenizer.hpp"

namespace lockstep::detail {

/// A JSON object of settings, from `folder` or else from `base`. It is empty if neither has it.
Json settings_in(const std::filesystem::path& folder, const std::filesystem::path& base,
                 const char* name);

/// Works out the files, by name, that a model needs in place of those in its `folder` once it has
/// been trained with a template, or on pairs with none. `base` is the folder of an adapter's base.
class SavedChat {
 public:
  using Files = std::map<std::string, std::string>;

  static Files files(const std::filesystem::path& folder, const std::filesystem::path& base,
                     const std::optional<Tokenizer>& tokenizer,
                     const std::optional<ChatTemplate>& chat_template);

 private:
  SavedChat(const std::filesystem::path& folder, const std::filesystem::path& base)
      : folder_(folder),
        base_(base),
        tokenizer_config_(settings_in(folder, {}, "tokenizer_config.json")) {}

  void save(const char* name, const Json& settings) { files_[name] = settings.dump(2) + '\n'; }

  /// A chat_template.jinja hides the templates in tokenizer_config.json, so they all become files.
  /// One named tool_use would win over the template that was trained, so that replaces it.
  void save_templates(const ChatTemplate& chosen);

  void save_end_tokens(const Tokenizer& tokenizer,
                       const std::optional<ChatTemplate>& chat_template);
  static bool names_eos(const ChatTemplate& chat_template);

  /// transformers reads generation_config.json, or config.json only if there is none.
  void save_generation_config(std::int32_t end, const std::vector<std::int32_t>& ends);

  std::filesystem::path folder_;
  std::filesystem::path base_;
  Json tokenizer_config_;
  Files files_;
};

}  // namespace lockstep::detail

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/saved_chat.ipp"
#endif
