#pragma once

#include <nlohmann/json.hpp>
#include <string_view>
#include <utility>

#include "lockstep/chat/chat_template.hpp"
#include "lockstep/chat/jinja/functions.hpp"
#include "lockstep/chat/template_source.hpp"
#include "lockstep/core/inline.hpp"
#include "lockstep/data/files.hpp"
#include "lockstep/data/json.hpp"

namespace lockstep {

namespace detail {

LOCKSTEP_INLINE void Conversation::add(std::string role, std::string content) {
  using jinja::Value;
  messages.push_back(Value::list({Value::string("role"), Value::string(std::move(role)),
                                  Value::string("content"), Value::string(std::move(content))},
                                 jinja::Kind::dict));
}

LOCKSTEP_INLINE Conversation Conversation::of(std::span<const Message> messages) {
  Conversation conversation;
  for (const Message& message : messages) {
    conversation.add(message.role, to_valid_utf8(message.content));
  }
  return conversation;
}

LOCKSTEP_INLINE std::time_t start_of_day(const std::string& date) {
  std::tm parts{};
  const std::time_t now = std::time(nullptr);
  const char* const rest = date.empty() ? "" : ::strptime(date.c_str(), "%Y-%m-%d", &parts);
  if (date.empty()) {
    ::localtime_r(&now, &parts);
  }
  const int day = parts.tm_mday;
  parts.tm_hour = parts.tm_min = parts.tm_sec = 0;
  const std::time_t start = ::timegm(&parts);
  if (rest == nullptr || *rest != '\0' || parts.tm_mday != day) {
    fail("the date ", excerpt(date), " is no day written as YYYY-MM-DD");
  }
  return start;
}

/// The special tokens that a template may name, such as `bos_token`.
inline std::map<std::string, std::string> special_tokens_in(const std::filesystem::path& folder,
                                                            const Json& config) {
  std::map<std::string, std::string> tokens;
  const std::string kind = member(config, "tokenizer_class").dump();
  if (kind.starts_with("\"GPT2Tok")) {  // A class has defaults for those that its files leave out.
    tokens = {{"bos_token", "<|endoftext|>"}, {"eos_token", "<|endoftext|>"}};
  } else if (kind.starts_with("\"Qwen2Tok")) {
    tokens = {{"eos_token", "<|endoftext|>"}, {"pad_token", "<|endoftext|>"}};
  } else if (kind.starts_with("\"LlamaTok")) {
    tokens = {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  } else if (kind.starts_with("\"GemmaTok")) {
    tokens = {{"bos_token", "<bos>"}, {"eos_token", "<eos>"}, {"pad_token", "<pad>"}};
  }
  const auto read = [&](const Json& settings) {
    for (auto entry = settings.begin(); settings.is_object() && entry != settings.end(); ++entry) {
      const Json& text = entry->is_object() ? member(*entry, "content") : *entry;
      if (entry.key().ends_with("_token") && text.is_string()) {
        tokens[entry.key()] = text.get<std::string>();
      } else if (text.is_null()) {
        tokens.erase(entry.key());
      }
    }
  };
  read(config);
  read(member(config, "extra_special_tokens"));
  if (!folder.empty() && !config.contains("added_tokens_decoder") &&
      is_present(folder / "special_tokens_map.json")) {
    read(read_json(folder / "special_tokens_map.json"));
  }
  return tokens;
}

LOCKSTEP_INLINE std::string todays_date() {
  return jinja::format_time("%Y-%m-%d", start_of_day(""));
}

}  // namespace detail

LOCKSTEP_INLINE ChatTemplate::ChatTemplate(std::string source, const std::string& name,
                                           std::map<std::string, std::string> special_tokens)
    : source_(std::move(source)), name_(name), special_tokens_(std::move(special_tokens)) {
  try {
    parsed_ = std::make_shared<const detail::jinja::Template>(source_, name);
  } catch (const Error& error) {
    fault_ = error.what();
  }
}

LOCKSTEP_INLINE std::optional<ChatTemplate> ChatTemplate::find(
    const std::filesystem::path& folder) {
  return choose(folder, "", "");
}

LOCKSTEP_INLINE std::optional<ChatTemplate> ChatTemplate::choose(
    const std::filesystem::path& folder, const std::string& chat_template,
    const std::string& system) {
  const std::filesystem::path path = folder / "tokenizer_config.json";
  const detail::Json config =
      !folder.empty() && detail::is_present(path) ? detail::read_json(path) : detail::Json();
  const auto named = [&](const std::string& name) -> std::optional<ChatTemplate> {
    const std::optional<detail::TemplateSource> source =
        detail::template_source(folder, config, chat_template, name);
    if (!source) {
      return std::nullopt;
    }
    return ChatTemplate(detail::with_system(source->text, system), source->name,
                        detail::special_tokens_in(folder, config));
  };
  std::optional<ChatTemplate> found = named("default");
  if (!found && !system.empty()) {
    detail::fail("a system message needs a chat template, but the model has none. Give one, ",
                 "such as --chat-template chatml");
  }
  if (std::optional<ChatTemplate> other = named("tool_use"); found && other) {
    found->for_tools_ = std::make_shared<const ChatTemplate>(std::move(*other));
  }
  return found;
}

LOCKSTEP_INLINE std::string ChatTemplate::render(std::span<const Message> messages,
                                                 const Options& options) const {
  return render(detail::Conversation::of(messages), options.add_generation_prompt,
                detail::start_of_day(options.date));
}

LOCKSTEP_INLINE const ChatTemplate& ChatTemplate::for_conversation(
    const detail::Conversation& conversation) const {
  return for_tools_ && !conversation.tools.is(detail::jinja::Kind::none) ? *for_tools_ : *this;
}

LOCKSTEP_INLINE std::string ChatTemplate::render(const detail::Conversation& conversation,
                                                 bool add_generation_prompt,
                                                 std::time_t now) const {
  using detail::jinja::Value;
  if (const ChatTemplate& chosen = for_conversation(conversation); &chosen != this) {
    return chosen.render(conversation, add_generation_prompt, now);
  }
  if (!parsed_) {
    detail::fail(fault_);
  }
  detail::jinja::Named variables{{"messages", Value::list(conversation.messages)},
                                 {"add_generation_prompt", Value::boolean(add_generation_prompt)},
                                 {"tools", conversation.tools},
                                 {"documents", Value::none()}};
  for (const auto& [name, text] : special_tokens_) {
    variables.emplace_back(name, Value::string(text));
  }
  return parsed_->render(variables, now);
}

}  // namespace lockstep
