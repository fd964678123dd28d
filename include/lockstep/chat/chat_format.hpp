#pragma once

// From conversations to ids. Needs the target lockstep::io.

#include <cstddef>
#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "lockstep/chat/answers.hpp"
#include "lockstep/chat/chat_template.hpp"
#include "lockstep/data/examples.hpp"
#include "lockstep/data/tokenizer.hpp"
#include "lockstep/data/tokenizer/text_encoder.hpp"

namespace lockstep {

/// How one model reads conversations. It keeps working memory, so it is for one thread.
///
/// With no template, a conversation is one prompt and one answer: their tokens in turn, between the
/// tokenizer's BOS and EOS. With no tokenizer, a token is a byte.
class ChatFormat {
 public:
  /// `date` is as in `ChatTemplate::Options`.
  ChatFormat(std::optional<Tokenizer> tokenizer, std::optional<ChatTemplate> chat_template,
             const std::string& date = {});

  bool has_template() const { return template_.has_value(); }

  /// The special token that the template writes after an answer. A base model's files often name
  /// only the end of a text.
  std::optional<std::int32_t> end_of_turn() const { return end_of_turn_; }

  /// The tokens that end an answer: the model's end tokens, and `end_of_turn`.
  const std::vector<std::int32_t>& end_tokens() const { return end_tokens_; }

  /// For the library: the ids that `prompt` has after a user's message.
  const std::vector<std::int32_t>& prompt_end() const { return prompt_end_; }

  /// The ids that transformers' `apply_chat_template` gives. Each answer of the assistant is
  /// trained on, from the end of the generation prompt through the token that ends its turn. It
  /// throws if the template leaves out part of the conversation, or if the last answer has no end.
  Example encode(std::span<const Message> messages);

  /// For the library's readers.
  Example encode(const detail::Conversation& conversation);

  /// The ids that the model continues with its answer. With no template it sees the last message
  /// alone.
  std::vector<std::int32_t> prompt(std::span<const Message> messages);

  /// For the library's readers.
  std::vector<std::int32_t> prompt(const detail::Conversation& conversation);

  /// The bytes of `ids`, which may end inside a character.
  std::string decode(std::span<const std::int32_t> ids) const;

 private:
  /// Turns bytes of a text into indices of its ids.
  class TokenPlaces {
   public:
    TokenPlaces(ChatFormat& format, std::string_view text, const std::vector<std::int32_t>& ids);

    /// The tokens that lie wholly before a byte, and one more if `rounded_up` and it cuts a token.
    std::size_t before(std::size_t byte, bool rounded_up);

    /// Says that an end token comes soon after `byte`. Where the ids do not spell the text, it is
    /// tokenized again only from the last such token, which keeps the time linear.
    void settle(std::size_t token, std::size_t byte);

   private:
    struct Place {
      std::size_t token = 0;
      std::size_t byte = 0;
    };

    ChatFormat& format_;
    std::string_view text_;
    const std::vector<std::int32_t>& ids_;
    std::vector<std::size_t> starts_;
    bool spelled_ = true;  // A normalizer or a prefix space makes the ids spell another text.
    Place settled_;
  };

  bool ends_turn(std::int32_t id) const;
  std::vector<std::int32_t> ids_of(std::string_view text);
  std::vector<std::int32_t> plain_prompt(std::string_view text);
  Example encode_pair(const detail::Conversation& conversation);
  static void require_only_content(const detail::Conversation& conversation);

  std::optional<Tokenizer> tokenizer_;
  std::optional<ChatTemplate> template_;
  std::time_t now_;
  std::optional<detail::TextEncoder> encoder_;
  std::optional<std::string> cue_;  // What a prompt has after a user's message.
  std::vector<std::int32_t> prompt_end_;
  std::optional<std::int32_t> end_of_turn_;
  std::vector<std::int32_t> end_tokens_;
};

}  // namespace lockstep

#ifndef LOCKSTEP_COMPILED
#include "lockstep/chat/chat_format.ipp"
#endif
