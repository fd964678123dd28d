#pragma once

// A model's chat template, found and rendered as transformers does. Needs the target lockstep::io.

#include <ctime>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "lockstep/chat/jinja/template.hpp"
#include "lockstep/core/error.hpp"

namespace lockstep {

struct Message {
  std::string role;  ///< Usually system, user or assistant.
  std::string content;
};

namespace detail {

/// A conversation as a template sees it, where a message may have more fields than `Message`.
struct Conversation {
  jinja::Values messages = {};
  jinja::Value tools = jinja::Value::none();
  std::vector<std::string> bookkeeping = {};  ///< Fields of messages that need not reach the text.

  void add(std::string role, std::string content);
  static Conversation of(std::span<const Message> messages);
};

/// The start of a day given as 2025-03-31, or of today, in seconds as `jinja::format_time` takes.
std::time_t start_of_day(const std::string& date);

/// Today's date as a template takes it, such as 2025-03-31.
std::string todays_date();

}  // namespace detail

/// Turns a conversation into the text that a model was trained to read. Copies share the parsed
/// template, and any number of threads may render at once.
class ChatTemplate {
 public:
  struct Options {
    bool add_generation_prompt = false;  ///< Ends the text with the start of an answer.
    std::string date = {};  ///< For templates that tell the date, as 2025-03-31; or else today's.
  };

  /// `name` is what errors call it. A fault in `source` is reported by `render`, so that a model
  /// whose template cannot be rendered can still be copied and exported.
  explicit ChatTemplate(std::string source, const std::string& name = "the chat template",
                        std::map<std::string, std::string> special_tokens = {});

  /// The template of a Hugging Face folder, if it has one.
  static std::optional<ChatTemplate> find(const std::filesystem::path& folder);

  /// The template for the model in `folder`, which is empty for a preset. `chat_template` is a
  /// file, "chatml", or empty for the folder's own. A `system` that is not empty is the system
  /// message of conversations that have none. It becomes part of `source`, and so is saved with it.
  static std::optional<ChatTemplate> choose(const std::filesystem::path& folder,
                                            const std::string& chat_template,
                                            const std::string& system);

  const std::string& source() const { return source_; }

  /// What errors call it.
  const std::string& name() const { return name_; }

  /// The template named `tool_use`, which renders the conversations that have tools, or null.
  const ChatTemplate* for_tools() const { return for_tools_.get(); }

  std::string render(std::span<const Message> messages, const Options& options) const;

  /// For the library's readers: the template that renders `conversation`, and its text.
  const ChatTemplate& for_conversation(const detail::Conversation& conversation) const;

  std::string render(const detail::Conversation& conversation, bool add_generation_prompt,
                     std::time_t now) const;

 private:
  std::string source_;
  std::string name_;
  std::map<std::string, std::string> special_tokens_;
  std::shared_ptr<const detail::jinja::Template> parsed_;
  std::string fault_;
  std::shared_ptr<const ChatTemplate> for_tools_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/chat_template.ipp"
#endif
